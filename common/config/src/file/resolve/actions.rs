//! The action of a route, or of a group's step.

use std::{collections::BTreeMap, time::Duration};

use http::{HeaderName, Method};
use keylane_model::subjects::Subjects;

use super::{
    Resolver,
    templates::{Compile, Sees},
};
use crate::{
    file::{mistake::Span, tree::Node},
    resolved::{Action, ActionKind, Http, Process, Publish, PublishMode, Value},
    secret::is_variable,
    template::Template,
};

const ACTIONS: [&str; 6] = ["exec", "shell", "http", "publish", "handler", "group"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

impl Resolver<'_> {
    /// `None` for `group`, which the coordinator performs.
    pub(super) fn action(&self, table: &Node, sees: Sees) -> Option<Action> {
        let why = "there is one action; put the other in a second route on the same source";
        let Some(node) = self.at_most_one(table, &ACTIONS, why) else {
            if table.is_table() {
                let group = if sees == Sees::Member { "" } else { ", group" };
                let hint = format!(
                    r#"add one of exec, shell, http, publish, handler{group}: exec = ["./run.sh"]"#
                );
                self.misplaced(table, format!("`{}` has no action", table.name), hint);
            }
            return None;
        };
        self.needs(table, "env", &["exec", "shell"]);
        self.needs(table, "dir", &["exec", "shell"]);
        let kind = match node.name.as_str() {
            "exec" => {
                ActionKind::Exec { argv: self.argv(node, sees), process: self.process(table, sees) }
            }
            "shell" => {
                let process = self.process(table, sees);
                ActionKind::Shell { script: node.as_text()?.replace("\r\n", "\n"), process }
            }
            "http" => ActionKind::Http(self.http(node, sees)?),
            "publish" => ActionKind::Publish(self.publish(node, sees)?),
            "handler" => ActionKind::Handler(node.as_text()?.into()),
            _ => return None,
        };
        let timeout = table.duration("timeout").unwrap_or(DEFAULT_TIMEOUT);
        Some(Action { kind, timeout: (table.flag("idempotent") != Some(false)).then_some(timeout) })
    }

    fn argv(&self, exec: &Node, sees: Sees) -> Vec<String> {
        if let Some(program) = exec.children().first()
            && program.as_text().is_some_and(|text| text.trim().is_empty())
        {
            self.wrong(program, "the program's name is empty", "the list starts with the program");
        }
        exec.children().iter().filter_map(|argument| self.template(argument, sees)).collect()
    }

    fn process(&self, table: &Node, sees: Sees) -> Process {
        for node in table.entries("env").iter().filter(|node| !is_variable(&node.name)) {
            let message = format!("{:?} cannot name a variable", node.name);
            self.misplaced(node, message, "use letters, digits and `_`");
        }
        Process {
            env: self.values(Template::compile, table.entries("env"), sees),
            dir: self.path(table, "dir").unwrap_or_else(|| self.dir.into()),
        }
    }

    fn http(&self, http: &Node, sees: Sees) -> Option<Http> {
        let method = http.text("method").unwrap_or("POST").to_ascii_uppercase();
        if method.parse::<Method>().is_err() {
            let message = format!("{method:?} is not an HTTP method");
            self.wrong(http.get("method")?, message, "use one such as POST, PUT or DELETE");
        }
        let headers = self.headers(http, sees);
        let body = http.get("body").and_then(|body| self.template(body, sees));
        let url = self.value(Template::compile_url, http.get("url")?, sees)?;
        Some(Http { url, method, headers, body, sign: self.secret(http, "sign") })
    }

    fn publish(&self, publish: &Node, sees: Sees) -> Option<Publish> {
        let subjects = Subjects::new(self.pipeline());
        if let Some((node, subject)) = self.literal(publish, "subject")
            && subjects.parse_direct(&subject).is_none()
            && subjects.is_own(&subject)
        {
            let hint = format!("to send an event, publish to {}", subjects.direct("SOURCE"));
            self.wrong(node, format!("{subject} is for Keylane's own use"), hint);
        }
        Some(Publish {
            headers: self.headers(publish, sees),
            body: publish.get("body").and_then(|body| self.template(body, sees)),
            mode: match publish.text("mode") {
                Some("core") => PublishMode::Core,
                Some("request") => PublishMode::Request,
                _ => PublishMode::JetStream,
            },
            subject: self.template_for(Template::compile_subject, publish.get("subject")?, sees)?,
        })
    }

    fn headers(&self, action: &Node, sees: Sees) -> BTreeMap<String, Value> {
        let headers = action.entries("headers");
        for (index, node) in headers.iter().enumerate() {
            self.header_name(&node.name, &node.name_span);
            let is = |name: &str| node.name.eq_ignore_ascii_case(name);
            if is("content-length") || is("transfer-encoding") {
                self.misplaced(node, format!("{} is set by Keylane", node.name), "remove it");
            } else if headers[..index].iter().any(|earlier| is(&earlier.name)) {
                let hint = "case does not matter in a header's name; keep one";
                self.misplaced(node, format!("the header {} is given twice", node.name), hint);
            }
        }
        self.values(Template::compile_header, headers, sees)
    }

    pub(super) fn header_name(&self, name: &str, span: &Span) {
        if HeaderName::try_from(name).is_err() {
            let hint = "use letters, digits and `-`, with no space or colon";
            self.report.add(span, format!("{name:?} cannot name a header"), hint);
        }
    }

    fn value(&self, place: Compile, node: &Node, sees: Sees) -> Option<Value> {
        match self.as_secret(node) {
            Some(secret) => Some(Value::Secret(secret)),
            None => self.template_for(place, node, sees).map(Value::Template),
        }
    }

    fn values(&self, place: Compile, nodes: &[Node], sees: Sees) -> BTreeMap<String, Value> {
        let named = |node: &Node| Some((node.name.clone(), self.value(place, node, sees)?));
        nodes.iter().filter_map(named).collect()
    }
}
