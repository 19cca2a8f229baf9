use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;

use crate::{ActionKind, Config, Files, Secret, Value, test_case::TestBody};

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// The error names files from the folder.
fn load(folder: &TempDir) -> Result<Config, String> {
    let prefix = format!("{}/", folder.path().display());
    Config::load(&folder.path().join("main.toml")).map_err(|it| it.to_string().replace(&prefix, ""))
}

fn routes(folder: &TempDir, include: &str) -> String {
    fs::write(folder.path().join("main.toml"), format!("include = {include}")).unwrap();
    Vec::from_iter(load(folder).unwrap().rules.routes.into_keys()).join(" ")
}

#[test]
fn paths_start_at_the_file_in_which_they_stand() {
    let team = "[routes.own]\nshell = 'x'\nenv.T.file = 'token'\nunset = 'dir'\n\
                [routes.shared]\nshell = 'x'\n\
                [[tests]]\nname = 't'\nsource = 'own'\nbody.file = 'b.json'\nexpect.own = 'matched'";
    let folder =
        folder(&[("main.toml", "include = 'a/t.toml'\ndefaults.dir = 'w'"), ("a/t.toml", team)]);
    let (config, path) = (load(&folder).unwrap(), |name| folder.path().join(name));
    let process = |route| match &config.actions[route].kind {
        ActionKind::Shell { process, .. } => process,
        other => panic!("{other:?}"),
    };
    assert_eq!((&process("own").dir, &process("shared").dir), (&path("a"), &path("w")));
    assert_eq!(process("own").env["T"], Value::Secret(Secret::File(path("a/token"))));
    let test = &config.tests[0];
    assert!(matches!(&test.body, TestBody::File(file) if *file == path("a/b.json")));
    assert_eq!((&test.file, test.line), (&path("a/t.toml"), 7));
}

#[test]
fn patterns_skip_what_is_no_config_and_take_no_file_twice() {
    let folder = folder(&[
        ("t/a.toml", "routes.a.shell = 'x'"),
        ("t/x/k.toml", "routes.x.shell = 'x'"),
        ("t/y/z/k.toml", "routes.z.shell = 'x'"),
        ("t/a.toml~", "junk"),
        ("t/#a.toml#", "junk"),
        ("t/._a.toml", "junk"),
        ("t/..data/k.toml", "junk"),
        ("t/push.json", "junk"),
        ("t/folder.toml/readme", "junk"),
    ]);
    for (target, link) in [("nowhere", "t/.#a.toml"), ("a.toml", "t/same.toml"), ("..", "t/x/up")] {
        symlink(target, folder.path().join(link)).unwrap();
    }
    assert_eq!(routes(&folder, "'t/*.toml'"), "a");
    assert_eq!(routes(&folder, "['./t/*', 't/a.toml', '*.toml', 'main.toml']"), "a");
    assert_eq!(routes(&folder, "'t/*/k.toml'"), "x");
    assert_eq!(routes(&folder, "'t/**/*.toml'"), "a x z");
    assert_eq!(routes(&folder, "'t/**'"), "a x z");
    assert_eq!(routes(&folder, "'t/*.tml'"), "");
    assert!(load(&folder).unwrap().warnings[0].message.contains("matches no file"));
}

#[test]
fn a_file_is_empty_however_it_was_saved() {
    let main = "include = 'team.toml'\nroutes.a.shell = 'x'";
    let folder = folder(&[("main.toml", main), ("team.toml", "routes.b.shell = 'x'")]);
    let (main, team) = (folder.path().join("main.toml"), folder.path().join("team.toml"));
    let filled = Files::read(&main).unwrap();
    for blank in [&b""[..], b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe\r\0\n\0"] {
        fs::write(&team, blank).unwrap();
        assert_eq!(filled.read_again().unwrap().emptied_since(&filled), Some(&*team));
        assert!(load(&folder).unwrap().warnings[0].message.contains("team.toml is empty"));
    }
}

#[test]
fn mistakes_and_clashes_are_named_by_file_and_line() {
    let main = "include = 't/*'\n[routes.a]\nshell = 'x'\n[limits.l]\nconcurrency = 1";
    for (team, words) in [
        (
            "\n[routes.a]\nshell = 'x'",
            r#"t/b.toml:2: the route "a" is already defined at main.toml:2"#,
        ),
        ("limits.l.burst = 'x'", r#"t/b.toml:1: the limit "l" is already defined at main.toml:4"#),
        ("[sources.s]", r#"t/b.toml:1: the source "s" is already defined at t/a.toml:1"#),
        ("\n\n[routes.b]", "t/b.toml:3: `b` has no action\n    3 | [routes.b]"),
        ("\nroutes.b = {", "t/b.toml:2: not valid TOML"),
        ("\n\u{0}", "t/b.toml:2: this is not UTF-8"),
        ("include = 'x'", "t/b.toml:1: `include` cannot be in an included file"),
        ("revision = 2", "move it to main.toml"),
        ("[defaults]", "`defaults` cannot be in an included file"),
    ] {
        let files = [("main.toml", main), ("t/a.toml", "[sources.s]"), ("t/b.toml", team)];
        let error = load(&folder(&files)).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn what_cannot_be_included_is_a_mistake_at_its_pattern() {
    let folder = folder(&[("big/a.toml", &" ".repeat(5 << 20))]);
    let path = |name: &str| folder.path().join(name);
    ["many", "link", "heavy"].into_iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    (0..1001).for_each(|n| fs::write(path(&format!("many/{n}.toml")), "").unwrap());
    (0..4).for_each(|n| fs::write(path(&format!("heavy/{n}.toml")), " ".repeat(4 << 20)).unwrap());
    fs::create_dir_all(path("deep/team")).unwrap();
    for link in ["link/a.toml", "deep/team/a.toml", "deep/team/current"] {
        symlink("nowhere", path(link)).unwrap();
    }
    for (pattern, words) in [
        ("none.toml", "cannot read none.toml"),
        ("none/*.toml", "cannot list none"),
        ("link/*.toml", "cannot read link/a.toml"),
        ("deep/*/a.toml", "cannot read deep/team/a.toml"),
        ("deep/*/current/a.toml", "the link deep/team/current leads nowhere"),
        ("deep/team/c*/a.toml", "the link deep/team/current leads nowhere"),
        ("big", "is not a file"),
        ("big/*", "larger than 4 MiB"),
        ("many/*", "more than 1000 files"),
        ("heavy/*", "16 MiB"),
        ("big/a**", "not a pattern"),
    ] {
        fs::write(path("main.toml"), format!("include = [\n'{pattern}']")).unwrap();
        let error = load(&folder).unwrap_err();
        assert!(error.starts_with("main.toml:2: ") && error.contains(words), "{error}");
    }
}

#[test]
fn the_rules_are_the_same_however_they_are_spread_over_files() {
    let (a, b) = ("[routes.a]\nshell = 'x'\n", "[routes.b]\nshell = 'x'\non_dead = 'a'\n");
    let whole = folder(&[("main.toml", &format!("{a}{b}"))]);
    let split = folder(&[("main.toml", "include = '?/t.toml'"), ("1/t.toml", b), ("2/t.toml", a)]);
    let [whole, split] = [whole, split].map(|it| load(&it).unwrap().rules.fingerprint());
    assert_eq!(whole, split);
}
