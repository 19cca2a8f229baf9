//! Finds the arguments of a command line that a program runs as code.

/// How a program is given code.
enum Syntax {
    /// With `-c` among the options, the first operand is code.
    Shell,
    /// The value of one of these options is code. Options end at the first operand.
    Interpreter { code: &'static [&'static str], valued: &'static [&'static str] },
    /// The same, but options may also follow operands.
    Anywhere(&'static [&'static str]),
    /// The first operand is code, unless `-f` names a file.
    Awk,
    /// All that follows the host goes to a shell.
    Ssh,
}

fn syntax(program: &str) -> Option<Syntax> {
    let interpreter = |code, valued| Syntax::Interpreter { code, valued };
    Some(match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "sh" | "ash" | "bash" | "dash" | "ksh" | "mksh" | "zsh" | "csh" | "tcsh" => Syntax::Shell,
        "fish" => interpreter(&["-c", "--command"], &[]),
        "python" | "pypy" => interpreter(&["-c"], &["-W", "-X"]),
        "perl" => interpreter(&["-e", "-E"], &["-I"]),
        "ruby" => interpreter(&["-e"], &["-I", "-r"]),
        "node" | "nodejs" | "bun" => interpreter(&["-e", "-p", "--eval", "--print"], &["-r"]),
        "php" => interpreter(&["-r"], &["-d"]),
        "lua" | "luajit" | "Rscript" | "osascript" => interpreter(&["-e"], &["-l"]),
        "pwsh" | "powershell" => interpreter(&["-c", "-Command", "-command"], &[]),
        "env" => interpreter(&["-S", "--split-string"], &["-u", "-C"]),
        "su" | "runuser" | "flock" | "psql" => Syntax::Anywhere(&["-c", "--command"]),
        "mysql" | "mariadb" => Syntax::Anywhere(&["-e", "--execute"]),
        "awk" | "gawk" | "mawk" => Syntax::Awk,
        "ssh" => Syntax::Ssh,
        _ => return None,
    })
}

/// The index of each such argument, and the program that runs it. The program may stand anywhere,
/// since `env`, `sudo`, `timeout`, `docker exec` and many others start another.
pub(super) fn code_arguments<'a>(argv: &[&'a str]) -> impl Iterator<Item = (usize, &'a str)> {
    argv.iter().enumerate().flat_map(move |(start, path)| {
        let program = path.rsplit('/').next().unwrap_or_default();
        let found = syntax(program).map(|syntax| syntax.find_code(&argv[start + 1..]));
        found.into_iter().flatten().map(move |index| (start + 1 + index, program))
    })
}

impl Syntax {
    fn find_code(&self, arguments: &[&str]) -> Vec<usize> {
        match *self {
            Self::Shell => {
                let valued = ["-o", "+o", "-O", "+O", "--rcfile", "--init-file"];
                let operand = first_operand(arguments, &valued);
                let has_c = |it: &&str| is_cluster(it) && it.contains('c');
                Vec::from_iter(operand.filter(|&at| arguments[..at].iter().any(has_c)))
            }
            Self::Interpreter { code, valued } => {
                let end = first_operand(arguments, &[code, valued].concat());
                values_of(&arguments[..end.unwrap_or(arguments.len())], code)
            }
            Self::Anywhere(code) => values_of(arguments, code),
            Self::Awk => {
                let operand = first_operand(arguments, &["-F", "-v", "-f"]);
                Vec::from_iter(operand.filter(|&at| !arguments[..at].contains(&"-f")))
            }
            Self::Ssh => {
                let valued = ["-b", "-c", "-E", "-F", "-i", "-J", "-l", "-L", "-o", "-p", "-R"];
                let Some(host) = first_operand(arguments, &valued) else { return Vec::new() };
                let command = first_operand(&arguments[host + 1..], &valued);
                command.map_or(Vec::new(), |at| (host + 1 + at..arguments.len()).collect())
            }
        }
    }
}

/// Whether it is one or more short options, such as `-lc`.
fn is_cluster(argument: &str) -> bool {
    argument.strip_prefix('-').is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Whether the next argument is the value of one of `options`.
fn takes_next(argument: &str, options: &[&str]) -> bool {
    let ends_cluster =
        |it: &&str| it.len() == 2 && is_cluster(argument) && argument.ends_with(&it[1..]);
    options.contains(&argument) || options.iter().any(ends_cluster)
}

fn first_operand(arguments: &[&str], valued: &[&str]) -> Option<usize> {
    let mut at = 0;
    while arguments.get(at)?.starts_with(['-', '+']) {
        at += 1 + usize::from(takes_next(arguments[at], valued));
    }
    Some(at)
}

/// The arguments that hold a value of one of `options`, also as in `--eval=CODE` or `-cCODE`.
fn values_of(arguments: &[&str], options: &[&str]) -> Vec<usize> {
    let is_value = |&at: &usize| {
        options.iter().any(|option| arguments[at].starts_with(option))
            || (at > 0 && takes_next(arguments[at - 1], options))
    };
    (0..arguments.len()).filter(is_value).collect()
}
