//! Compiles templates and expressions, and checks the names that they use.

use super::Resolver;
use crate::{
    file::tree::{NON_BREAKING_SPACE, Node},
    template::{EVENT_NAMES, Expression, MEMBER_NAMES, Template},
};

/// What a template is rendered over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sees {
    Event,
    /// An event, and one `item` of its split.
    Element,
    Member,
}

impl Sees {
    fn has(self, name: &str) -> bool {
        match self {
            Self::Event => name != "item" && EVENT_NAMES.contains(&name),
            Self::Element => EVENT_NAMES.contains(&name),
            Self::Member => MEMBER_NAMES.contains(&name),
        }
    }
}

/// Compiles a template for its place: plain text, a URL, a subject or a header.
pub(super) type Compile = fn(&str) -> Result<Template, String>;

impl Resolver<'_> {
    pub(super) fn template(&self, node: &Node, sees: Sees) -> Option<String> {
        self.template_for(Template::compile, node, sees)
    }

    /// The node's text, whether or not it compiles.
    pub(super) fn template_for(&self, place: Compile, node: &Node, sees: Sees) -> Option<String> {
        let source = node.as_text()?;
        let hint = match node.name.as_str() {
            "url" => "write one such as https://example.com/apps/{{ key }}",
            _ => "a value goes in double braces: {{ body.name }}",
        };
        match place(source) {
            Ok(template) => self.names(node, |name| template.uses(name), sees),
            Err(error) => self.uncompiled(node, &error, hint),
        }
        Some(source.into())
    }

    /// A template that picks something out of the event, such as its key.
    pub(super) fn field(&self, table: &Node, name: &str, sees: Sees) -> Option<String> {
        if let Some((node, literal)) = self.literal(table, name)
            && let Some((start, _)) = literal.split_once(['.', '['])
            && ["body", "item", "headers", "query"].contains(&start)
        {
            let message = format!("`{name}` is a template, so this is the same text every time");
            self.wrong(node, message, format!("did you mean \"{{{{ {literal} }}}}\"?"));
        }
        self.template(table.get(name)?, sees)
    }

    pub(super) fn expression(&self, table: &Node, name: &str, sees: Sees) -> Option<String> {
        let node = table.get(name)?;
        let source = node.as_text()?;
        match Expression::compile(source) {
            Ok(expression) => self.names(node, |name| expression.uses(name), sees),
            Err(error) => self.uncompiled(node, &error, "write one such as body.ref == 'main'"),
        }
        Some(source.into())
    }

    /// The template under `name`, if it renders the same for every event.
    pub(super) fn literal<'a>(&self, table: &'a Node, name: &str) -> Option<(&'a Node, String)> {
        let node = table.get(name)?;
        Some((node, Template::compile(node.as_text()?).ok()?.literal()?.into()))
    }

    /// The compiler's errors end in their own hint, if they have one.
    fn uncompiled(&self, node: &Node, error: &str, hint: &str) {
        let (problem, hint) = error.rsplit_once("; ").unwrap_or((error, hint));
        let pasted = node.as_text().is_some_and(|source| source.contains('\u{a0}'));
        let hint = if pasted { NON_BREAKING_SPACE } else { hint };
        self.wrong(node, format!("`{}`: {problem}", node.name), hint);
    }

    fn names(&self, node: &Node, uses: impl Fn(&str) -> bool, sees: Sees) {
        let all = EVENT_NAMES.into_iter().chain(MEMBER_NAMES);
        for name in all.filter(|name| uses(name) && !sees.has(name)) {
            let hint = match sees {
                Sees::Member => format!("a group's actions see {}", MEMBER_NAMES.join(", ")),
                _ if name == "item" => "`item` is one element of a `split`; use `body` here".into(),
                _ => format!("only a group's actions see it; a field of the body is `body.{name}`"),
            };
            self.wrong(node, format!("`{name}` is not known in `{}`", node.name), hint);
        }
    }
}
