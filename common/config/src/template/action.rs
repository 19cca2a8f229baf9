//! An action's templates, compiled once and rendered to plain data for each task.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use keylane_model::Event;

use super::{
    compiled::Template,
    scope::{IN_BODY, Scope},
};
use crate::{
    budget,
    resolved::{self, ActionKind, PublishMode, Worker},
    secret::Secret,
};

/// An action whose templated parts are `T`.
#[derive(Clone, Debug)]
pub enum Action<T> {
    Exec {
        argv: Vec<T>,
        env: Vec<(String, Value<T>)>,
        dir: PathBuf,
    },
    Shell {
        script: String,
        env: Vec<(String, Value<T>)>,
        dir: PathBuf,
    },
    /// Its templates are rendered for each process, by [`Worker::command`].
    Worker(Arc<Worker>),
    /// Without a `body`, the event's own is sent.
    Http {
        url: Value<T>,
        method: String,
        headers: Vec<(String, Value<T>)>,
        body: Option<T>,
        sign: Vec<Secret>,
    },
    /// Without a `body`, the event's own is sent.
    Publish {
        subject: T,
        headers: Vec<(String, Value<T>)>,
        body: Option<T>,
        mode: PublishMode,
    },
    Handler(String),
}

/// A secret is not read here, so that a rendered action can be shown.
#[derive(Clone, Debug)]
pub enum Value<T = String> {
    Text(T),
    Secret(Secret),
}

pub type Compiled = Action<Template>;
pub type Rendered = Action<String>;

/// The part of an action that a template fills.
#[derive(Clone, Copy)]
enum Field<'a> {
    Argument(usize),
    Env(&'a str),
    Url,
    Subject,
    Header(&'a str),
    Body,
}

impl Field<'_> {
    fn prefix_error(self, why: String) -> String {
        match self {
            Self::Argument(index) => format!("`exec[{index}]`: {why}"),
            Self::Env(name) => format!("`env.{name}`: {why}"),
            Self::Url => format!("`url`: {why}"),
            Self::Subject => format!("`subject`: {why}"),
            Self::Header(name) => format!("`headers.{name}`: {why}"),
            Self::Body => format!("`body`: {why}"),
        }
    }
}

impl Compiled {
    pub fn compile(kind: &ActionKind) -> Result<Self, String> {
        Action::uncompiled(kind).convert(|field, text| match field {
            Field::Argument(_) | Field::Env(_) | Field::Body => Template::compile(text),
            Field::Url => Template::compile_url(text),
            Field::Subject => Template::compile_subject(text),
            Field::Header(_) => Template::compile_header(text),
        })
    }

    /// An error is permanent: every further attempt would give the same one. All the templates share
    /// one budget.
    pub fn render(&self, scope: &Scope) -> Result<Rendered, String> {
        budget::bounded(|| {
            self.convert(|field, template| {
                let text = template.render(scope)?;
                if matches!(field, Field::Argument(_) | Field::Env(_)) && text.contains('\0') {
                    return Err(
                        "a command cannot be given a NUL character; read it from stdin".into()
                    );
                }
                Ok(text)
            })
        })
    }

    /// Whether any of its templates reads `name`. This visits each template, so keep the answer.
    pub fn uses(&self, name: &str) -> bool {
        let mut used = false;
        let _ = self.convert(|_, template| {
            used |= template.uses(name);
            Ok(())
        });
        used
    }

    pub fn uses_body(&self) -> bool {
        IN_BODY.iter().any(|name| self.uses(name))
    }
}

/// How a worker's process is started.
pub struct WorkerCommand {
    pub argv: Vec<String>,
    pub env: Vec<(String, Value)>,
}

impl Worker {
    pub fn command(&self, slot: u32) -> Result<WorkerCommand, String> {
        let exec = ActionKind::Exec { argv: self.argv.clone(), process: self.process.clone() };
        let scope = Scope::new(&Event::default(), &Bytes::new()).with_slot(slot);
        match Compiled::compile(&exec)?.render(&scope)? {
            Action::Exec { argv, env, .. } => Ok(WorkerCommand { argv, env }),
            _ => unreachable!("rendering keeps an action's kind"),
        }
    }
}

impl<'a> Action<&'a str> {
    fn uncompiled(kind: &'a ActionKind) -> Self {
        let value = |value: &'a resolved::Value| match value {
            resolved::Value::Template(text) => Value::Text(text.as_str()),
            resolved::Value::Secret(secret) => Value::Secret(secret.clone()),
        };
        let named = |values: &'a std::collections::BTreeMap<String, resolved::Value>| {
            values.iter().map(|(name, own)| (name.clone(), value(own))).collect()
        };
        match kind {
            ActionKind::Exec { argv, process } => Self::Exec {
                argv: argv.iter().map(String::as_str).collect(),
                env: named(&process.env),
                dir: process.dir.clone(),
            },
            ActionKind::Shell { script, process } => Self::Shell {
                script: script.clone(),
                env: named(&process.env),
                dir: process.dir.clone(),
            },
            ActionKind::Worker(worker) => Self::Worker(worker.clone()),
            ActionKind::Http(http) => Self::Http {
                url: value(&http.url),
                method: http.method.clone(),
                headers: named(&http.headers),
                body: http.body.as_deref(),
                sign: http.sign.clone(),
            },
            ActionKind::Publish(publish) => Self::Publish {
                subject: &publish.subject,
                headers: named(&publish.headers),
                body: publish.body.as_deref(),
                mode: publish.mode,
            },
            ActionKind::Handler(name) => Self::Handler(name.clone()),
        }
    }
}

struct Converter<F>(F);

impl<F> Converter<F> {
    fn one<T, U>(&mut self, field: Field, from: &T) -> Result<U, String>
    where
        F: FnMut(Field, &T) -> Result<U, String>,
    {
        self.0(field, from).map_err(|why| field.prefix_error(why))
    }

    fn value<T, U>(&mut self, field: Field, from: &Value<T>) -> Result<Value<U>, String>
    where
        F: FnMut(Field, &T) -> Result<U, String>,
    {
        match from {
            Value::Text(text) => self.one(field, text).map(Value::Text),
            Value::Secret(secret) => Ok(Value::Secret(secret.clone())),
        }
    }

    fn named<'a, T, U>(
        &mut self,
        field: fn(&'a str) -> Field<'a>,
        from: &'a [(String, Value<T>)],
    ) -> Result<Vec<(String, Value<U>)>, String>
    where
        F: FnMut(Field, &T) -> Result<U, String>,
    {
        from.iter()
            .map(|(name, value)| Ok((name.clone(), self.value(field(name), value)?)))
            .collect()
    }
}

impl<T> Action<T> {
    fn convert<U>(
        &self,
        f: impl FnMut(Field, &T) -> Result<U, String>,
    ) -> Result<Action<U>, String> {
        let mut each = Converter(f);
        Ok(match self {
            Self::Exec { argv, env, dir } => Action::Exec {
                argv: (argv.iter().enumerate())
                    .map(|(index, argument)| each.one(Field::Argument(index), argument))
                    .collect::<Result<_, _>>()?,
                env: each.named(Field::Env, env)?,
                dir: dir.clone(),
            },
            Self::Shell { script, env, dir } => Action::Shell {
                script: script.clone(),
                env: each.named(Field::Env, env)?,
                dir: dir.clone(),
            },
            Self::Worker(worker) => Action::Worker(worker.clone()),
            Self::Http { url, method, headers, body, sign } => Action::Http {
                url: each.value(Field::Url, url)?,
                method: method.clone(),
                headers: each.named(Field::Header, headers)?,
                body: body.as_ref().map(|body| each.one(Field::Body, body)).transpose()?,
                sign: sign.clone(),
            },
            Self::Publish { subject, headers, body, mode } => Action::Publish {
                subject: each.one(Field::Subject, subject)?,
                headers: each.named(Field::Header, headers)?,
                body: body.as_ref().map(|body| each.one(Field::Body, body)).transpose()?,
                mode: *mode,
            },
            Self::Handler(name) => Action::Handler(name.clone()),
        })
    }
}
