//! Warns of templates in scripts: in `shell` they stay literal, and after `sh -c` they become code.

use std::sync::LazyLock;

use regex::Regex;

use super::{fixed_values::not_a_template, resolver::Resolver, templates::ScopeKind};
use crate::{
    file::{entry::Entry, interpreters::code_arguments},
    template::{EVENT_NAMES, MEMBER_NAMES, SLOT, Template},
};

/// The names whose values a sender chooses. A group's `version` comes from `deploy`.
const FROM_SENDER: [&str; 10] =
    ["body", "headers", "query", "subject", "key", "id", "item", "tenant", "outcome", "version"];

/// A value that prints as a number or a hash, whatever was sent.
static INERT: LazyLock<Regex> = LazyLock::new(|| {
    let (field, filter) = (r#"\w+(\.\w+|\[['"\w-]+\])*"#, r"\|\s*\w+(\([^()]*\))?\s*");
    let pattern = format!(r"\{{\{{\s*{field}\s*({filter})*\|\s*(int|float|length|sha256)\s*\}}\}}");
    Regex::new(&pattern).expect("the pattern is fixed")
});

impl Resolver<'_> {
    /// Other programs have `{{ }}` too, as in `docker ps --format '{{.ID}}'`. So this counts only
    /// what would be a working template here.
    pub(super) fn warn_of_template_in_shell(&self, shell: &Entry<String>, scope: ScopeKind) {
        let Some(script) = shell.text() else { return };
        let works = |text: &str| {
            let names = EVENT_NAMES.into_iter().chain(MEMBER_NAMES).filter(|name| scope.has(name));
            Template::compile(text).is_ok_and(|it| names.chain([SLOT]).any(|name| it.uses(name)))
        };
        let mut values = script.split_inclusive("}}").filter_map(|it| Some(&it[it.rfind("{{")?..]));
        if works(script) || values.any(works) {
            let hint = r#"pass the value as env = { NAME = "{{ … }}" }, and write "$NAME" here"#;
            self.warn_of_value(shell, not_a_template(shell), hint);
        }
    }

    pub(super) fn warn_of_values_in_code(&self, exec: &[Entry<String>]) {
        let argv = Vec::from_iter(exec.iter().map(|it| it.text().unwrap_or_default()));
        if !argv.iter().any(|argument| argument.contains('{')) {
            return;
        }
        let is_open = |code: &str| {
            let template = Template::compile(&INERT.replace_all(code, ""));
            template.is_ok_and(|it| FROM_SENDER.iter().any(|name| it.uses(name)))
        };
        let Some((index, program)) = code_arguments(&argv).find(|(at, _)| is_open(argv[*at]))
        else {
            return;
        };
        let hint = match program {
            "ssh" => {
                "the remote shell reads each argument; have the command read the body on stdin"
            }
            _ => {
                r#"pass the value as env = { NAME = "{{ … }}" }, and read that variable in the code"#
            }
        };
        let message =
            format!("`{program}` runs this argument as code, so a sender's text becomes code");
        self.warn_of_value(&exec[index], message, hint);
    }
}
