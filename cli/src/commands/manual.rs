//! Completions and the man page, from the same definitions as `--help`.

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::output;

pub fn completions(mut cli: clap::Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "keylane", &mut script);
    output::raw(&String::from_utf8(script)?);
    Ok(())
}

/// One page, with a section for each command.
pub fn man(cli: clap::Command) -> Result<()> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let mut page = Vec::new();
    let man = Man::new(cli.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)? + ".SH COMMANDS\n";
    describe_commands(&cli, &mut page);
    page += ".SH \"EXIT STATUS\"\n0 when fine, 1 when failed, 2 for wrong usage or config.\n";
    output::raw(&page);
    Ok(())
}

fn describe_commands(parent: &clap::Command, page: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        if command.has_subcommands() {
            describe_commands(command, page);
            continue;
        }
        let own = command.clone().mut_args(|arg| {
            let shared = arg.is_global_set() || arg.get_id() == "help";
            arg.hide_env_values(true).hide(shared)
        });
        let help = own.term_width(72).render_help().to_string();
        *page += &format!(".SS \"{}\"\n.nf\n", command.get_bin_name().unwrap_or_default());
        for line in help.lines() {
            *page += &format!("\\&{}\n", line.replace('\\', "\\e").replace('-', "\\-"));
        }
        *page += ".fi\n";
    }
}
