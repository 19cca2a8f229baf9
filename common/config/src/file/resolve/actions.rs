//! The action of a route, or of a group's step.

use std::{collections::BTreeMap, sync::Arc};

use http::Method;
use keylane_model::subjects::Subjects;

use super::{
    fixed_values::FIXED_HINT,
    resolver::{HEADER_HINT, Resolver, bad_header_name},
    templates::{Compile, ScopeKind, literal},
};
use crate::{
    file::{
        entry::{Entry, Location},
        keys::{ActionKeys, HttpKeys, ModeChoice, PublishKeys},
        types::Either,
    },
    passed_headers::PassedHeaders,
    resolved::{ActionKind, Http, Process, Publish, PublishMode, Value, Worker},
    secret::is_variable,
    template::Template,
};

impl Resolver<'_> {
    /// Resolves the action of `table`. A route also passes its `group` key, which counts as an
    /// action but gives `None`, because the coordinator performs it.
    pub(super) fn action(
        &self,
        table: &Location,
        keys: &ActionKeys,
        group: Option<&Location>,
        scope: ScopeKind,
    ) -> Option<ActionKind> {
        let ActionKeys { exec, shell, worker, http, publish, handler, .. } = keys;
        let mut actions: Vec<&Location> = vec![exec, shell, worker, http, publish, handler];
        actions.extend(group);
        let why = "there is one action; put the other in a second route on the same source";
        let Some(chosen) = self.at_most_one(&actions, why) else {
            let names: Vec<_> = actions.iter().map(|action| action.name.as_str()).collect();
            let hint = format!(r#"add one of {}: exec = ["./run.sh"]"#, names.join(", "));
            self.wrong_key(table, format!("`{}` has no action", table.name), hint);
            return None;
        };
        self.needs(&keys.env, &[exec, shell, worker]);
        self.needs(&keys.dir, &[exec, shell, worker]);
        let passed = self.passed_headers(keys);
        if exec.is(chosen) {
            let argv = self.argv(exec.items(), scope);
            self.warn_of_values_in_code(exec.items());
            Some(ActionKind::Exec { argv, process: self.process(exec, keys, scope) })
        } else if shell.is(chosen) {
            let process = self.process(shell, keys, scope);
            self.warn_of_template_in_shell(shell, scope);
            Some(ActionKind::Shell { script: shell.text()?.replace("\r\n", "\n"), process })
        } else if worker.is(chosen) {
            self.worker(keys).map(Arc::new).map(ActionKind::Worker)
        } else if http.is(chosen) {
            self.http(http.value()?, passed, scope).map(ActionKind::Http)
        } else if publish.is(chosen) {
            self.publish(publish.value()?, passed, scope).map(ActionKind::Publish)
        } else if handler.is(chosen) {
            self.warn_of_braces(handler, handler.text()?, FIXED_HINT);
            Some(ActionKind::Handler(handler.text()?.into()))
        } else {
            None
        }
    }

    fn worker(&self, keys: &ActionKeys) -> Option<Worker> {
        let (exec, table) = match keys.worker.value()? {
            Either::Left(exec) => (&exec[..], None),
            Either::Right(table) => (table.exec.items(), Some(table)),
        };
        Some(Worker {
            argv: self.argv(exec, ScopeKind::Worker),
            process: self.process(&keys.worker, keys, ScopeKind::Worker),
            processes: table.and_then(|table| table.processes.get()),
            tasks: table.and_then(|table| table.tasks.get()).unwrap_or(1),
            recycle: table.and_then(|table| table.recycle.get()),
        })
    }

    fn argv(&self, exec: &[Entry<String>], scope: ScopeKind) -> Vec<String> {
        if let Some(program) = exec.first()
            && program.text().is_some_and(|text| text.trim().is_empty())
        {
            let hint = "the list starts with the program";
            self.wrong_value(program, "the program's name is empty", hint);
        }
        exec.iter().filter_map(|argument| self.plain(argument, scope)).collect()
    }

    fn process(&self, action: &Location, keys: &ActionKeys, scope: ScopeKind) -> Process {
        for variable in keys.env.items().iter().filter(|variable| !is_variable(&variable.name)) {
            let message = format!("{:?} cannot name a variable", variable.name);
            self.wrong_key(variable, message, "use letters, digits and `_`");
        }
        Process {
            env: self.values(Template::compile, keys.env.items(), scope),
            dir: self.path(&keys.dir).unwrap_or_else(|| self.dir_of(action).into()),
        }
    }

    fn http(&self, http: &HttpKeys, passed: PassedHeaders, scope: ScopeKind) -> Option<Http> {
        let method = http.method.text().unwrap_or("POST").to_ascii_uppercase();
        if method.parse::<Method>().is_err() {
            let message = format!("{method:?} is not an HTTP method");
            self.wrong_value(&http.method, message, "use one such as POST, PUT or DELETE");
        }
        let headers = self.headers(http.headers.items(), scope);
        let body = self.plain(&http.body, scope);
        let url = self.value(Template::compile_url, &http.url, scope)?;
        self.check_signing_keys(&http.sign);
        Some(Http { url, method, passed, headers, body, sign: self.secrets(&http.sign) })
    }

    fn publish(
        &self,
        publish: &PublishKeys,
        passed: PassedHeaders,
        scope: ScopeKind,
    ) -> Option<Publish> {
        let (key, subjects) = (&publish.subject, Subjects::new(self.pipeline()));
        if let Some(subject) = literal(key)
            && subjects.parse_direct(&subject).is_none()
            && subjects.is_own(&subject)
        {
            let hint = format!("to send an event, publish to {}", subjects.direct("SOURCE"));
            self.wrong_value(key, format!("{subject} is for Keylane's own use"), hint);
        }
        Some(Publish {
            passed,
            headers: self.headers(publish.headers.items(), scope),
            body: self.plain(&publish.body, scope),
            mode: match publish.mode.get() {
                Some(ModeChoice::Core) => PublishMode::Core,
                Some(ModeChoice::Request) => PublishMode::Request,
                Some(ModeChoice::JetStream) | None => PublishMode::JetStream,
            },
            subject: self.action_template(Template::compile_subject, key, key.text()?, scope),
        })
    }

    fn headers(&self, headers: &[Entry<Value>], scope: ScopeKind) -> BTreeMap<String, Value> {
        for (index, header) in headers.iter().enumerate() {
            if let Some(message) = bad_header_name(&header.name) {
                self.wrong_key(header, message, HEADER_HINT);
            }
            let is = |name: &str| header.name.eq_ignore_ascii_case(name);
            if is("content-length") || is("transfer-encoding") {
                self.wrong_key(header, format!("{} is set by Keylane", header.name), "remove it");
            } else if headers[..index].iter().any(|earlier| is(&earlier.name)) {
                let hint = "case does not matter in a header's name; keep one";
                self.wrong_key(header, format!("the header {} is given twice", header.name), hint);
            }
        }
        self.values(Template::compile_header, headers, scope)
    }

    fn plain(&self, key: &Entry<String>, scope: ScopeKind) -> Option<String> {
        Some(self.action_template(Template::compile, key, key.text()?, scope))
    }

    fn passed_headers(&self, keys: &ActionKeys) -> PassedHeaders {
        self.needs(&keys.pass_headers, &[&keys.http, &keys.publish]);
        let names = keys.pass_headers.items().iter().filter_map(|entry| {
            let name = entry.text()?.to_ascii_lowercase();
            let start = name.strip_suffix('*').unwrap_or(&name);
            if start.contains('*') || (name != "*" && bad_header_name(start).is_some()) {
                let hint = "give a header's name, or its start and then `*`";
                self.wrong_value(entry, format!("{name:?} cannot name headers"), hint);
            } else if !PassedHeaders::may_pass(start) {
                let hint = "credentials are not stored, and Keylane sets the rest; use `headers`";
                self.wrong_value(entry, format!("{name} is never passed on"), hint);
            }
            Some(name)
        });
        PassedHeaders(names.collect())
    }

    fn value(&self, compile: Compile, key: &Entry<Value>, scope: ScopeKind) -> Option<Value> {
        Some(match key.value()? {
            Value::Secret(secret) => Value::Secret(self.with_full_path(key, secret)),
            Value::Template(text) => {
                Value::Template(self.action_template(compile, key, text, scope))
            }
        })
    }

    fn values(
        &self,
        compile: Compile,
        keys: &[Entry<Value>],
        scope: ScopeKind,
    ) -> BTreeMap<String, Value> {
        let named = |key: &Entry<Value>| Some((key.name.clone(), self.value(compile, key, scope)?));
        keys.iter().filter_map(named).collect()
    }
}
