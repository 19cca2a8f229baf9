//! Compiles templates and expressions, and checks the names that they use.

use super::resolver::Resolver;
use crate::{
    file::{
        entry::{Entry, Location},
        hints::NON_BREAKING_SPACE,
    },
    template::{EVENT_NAMES, Expression, Fault, MEMBER_NAMES, SLOT, Template},
};

/// What a template is rendered over, which decides the names that it may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScopeKind {
    Event,
    /// An event, and one `item` of its split.
    Element,
    Member,
    /// A worker's process, which starts before any event is known.
    Worker,
    /// An HTTP request, which no route has seen yet.
    Request,
}

/// The keys that are rendered before an event has its tenant.
const BEFORE_TENANT: [&str; 7] = ["split", "when", "key", "id", "tenant", "on", "part"];
const REQUEST_NAMES: [&str; 6] = ["body", "headers", "query", "source", "key", "id"];

impl ScopeKind {
    pub fn has(self, name: &str) -> bool {
        match self {
            Self::Event => name != "item" && EVENT_NAMES.contains(&name),
            Self::Element => EVENT_NAMES.contains(&name),
            Self::Member => MEMBER_NAMES.contains(&name),
            Self::Worker => false,
            Self::Request => REQUEST_NAMES.contains(&name),
        }
    }
}

/// Compiles a template for plain text, a URL, a subject or a header.
pub(super) type Compile = fn(&str) -> Result<Template, String>;

/// The text of a template that renders the same for every event.
pub(super) fn literal(key: &Entry<String>) -> Option<String> {
    Some(Template::compile(key.text()?).ok()?.literal()?.into())
}

impl Resolver<'_> {
    /// Checks a rule's template, and returns its text whether or not it compiles.
    pub(super) fn template(&self, key: &Entry<String>, scope: ScopeKind) -> Option<String> {
        let text = key.text()?;
        if let Some(template) = self.compiled(Template::compile, key, text, scope) {
            self.refuse_slot(key, template.uses(SLOT));
        }
        Some(text.into())
    }

    /// The same for a part of an action.
    pub(super) fn action_template(
        &self,
        compile: Compile,
        key: &Location,
        text: &str,
        scope: ScopeKind,
    ) -> String {
        self.compiled(compile, key, text, scope);
        text.into()
    }

    fn refuse_slot(&self, key: &Location, is_used: bool) {
        if is_used {
            let hint =
                "only an action's templates know it, since they are rendered by the executor";
            self.wrong_value(key, format!("`slot` is not yet known in `{}`", key.name), hint);
        }
    }

    fn compiled(
        &self,
        compile: Compile,
        key: &Location,
        text: &str,
        scope: ScopeKind,
    ) -> Option<Template> {
        let hint = match key.name.as_str() {
            "url" => "write one such as https://example.com/apps/{{ key }}",
            _ => "a value goes in double braces: {{ body.name }}",
        };
        let template = compile(text).map_err(|error| self.compile_error(key, text, &error, hint));
        let template = template.ok()?;
        self.check_names(key, |name| template.uses(name), scope);
        let route = self.route.and_then(Entry::value);
        let lacks_tenant = route.is_some_and(|route| !route.lane.tenant.is_given())
            && !BEFORE_TENANT.contains(&key.name.as_str());
        self.report_fault(key, template.fault(lacks_tenant.then_some("tenant")));
        Some(template)
    }

    /// A fault that a condition can pass by is only a warning, since the template may be in use.
    fn report_fault(&self, key: &Location, fault: Option<Fault>) {
        let Some(Fault { problem, hint, is_certain }) = fault else { return };
        let message = format!("`{}`: {problem}", key.name);
        if is_certain { self.defect(key, message, hint) } else { self.warn(key, message, hint) }
    }

    /// Checks a template that picks something out of the event, such as its key. It also reports
    /// text like `body.name`, where the braces were forgotten.
    pub(super) fn selector(&self, key: &Entry<String>, scope: ScopeKind) -> Option<String> {
        if let Some(literal) = literal(key)
            && let Some((start, _)) = literal.split_once(['.', '['])
            && ["body", "item", "headers", "query"].contains(&start)
        {
            let message =
                format!("`{}` is a template, so this is the same text every time", key.name);
            self.wrong_value(key, message, format!("did you mean \"{{{{ {literal} }}}}\"?"));
        }
        self.template(key, scope)
    }

    /// Checks a template that gives a key or an id.
    pub(super) fn name_template(&self, key: &Entry<String>, scope: ScopeKind) -> Option<String> {
        self.check_key_or_id(key, literal(key).as_deref());
        self.selector(key, scope)
    }

    pub(super) fn expression(&self, key: &Entry<String>, scope: ScopeKind) -> Option<String> {
        let text = key.text()?;
        let hint = "write one such as body.ref == 'main'";
        match Expression::compile(text) {
            Ok(expression) => {
                self.check_names(key, |name| expression.uses(name), scope);
                self.refuse_slot(key, expression.uses(SLOT));
                self.report_fault(key, expression.fault());
            }
            Err(error) => self.compile_error(key, text, &error, hint),
        }
        Some(text.into())
    }

    /// `hint` is used only if the compiler's error does not end in a hint of its own.
    fn compile_error(&self, key: &Location, text: &str, error: &str, hint: &str) {
        let (problem, hint) = error.rsplit_once("; ").unwrap_or((error, hint));
        let hint = if text.contains('\u{a0}') { NON_BREAKING_SPACE } else { hint };
        self.wrong_value(key, format!("`{}`: {problem}", key.name), hint);
    }

    fn check_names(&self, key: &Location, uses: impl Fn(&str) -> bool, scope: ScopeKind) {
        if uses("tenant")
            && scope != ScopeKind::Request
            && BEFORE_TENANT.contains(&key.name.as_str())
        {
            let message = format!("`tenant` is not yet known in `{}`", key.name);
            self.wrong_value(key, message, "take it from the event, as `tenant` itself does");
        }
        let all = EVENT_NAMES.into_iter().chain(MEMBER_NAMES);
        for name in all.filter(|name| uses(name) && !scope.has(name)) {
            let hint = if scope == ScopeKind::Worker {
                "a worker serves many events; have it read this from each task's line".into()
            } else if scope == ScopeKind::Member {
                format!("a group's actions see {}", MEMBER_NAMES.join(", "))
            } else if scope == ScopeKind::Request {
                format!("a source's answers see {}", REQUEST_NAMES.join(", "))
            } else if name == "item" {
                "`item` is one element of a `split`; use `body` here".into()
            } else {
                format!("only a group's actions see it; a field of the body is `body.{name}`")
            };
            self.wrong_value(key, format!("`{name}` is not known in `{}`", key.name), hint);
        }
    }
}
