//! The routes or sources whose secrets a service cannot read, for its log, its metrics and `status`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keylane_model::{live::MissingSecret, text::head};

const GAUGE: &str = "keylane_missing_secrets";
/// These bound the announcement that carries the entries.
const ANNOUNCED: usize = 100;
const CAUSE_BYTES: usize = 300;

#[derive(Clone)]
pub struct MissingSecrets {
    /// `route` or `source`.
    kind: &'static str,
    entries: Arc<Mutex<Vec<MissingSecret>>>,
}

impl MissingSecrets {
    pub fn new(kind: &'static str) -> Self {
        metrics::describe_gauge!(GAUGE, "Routes or sources with a secret that cannot be read.");
        Self { kind, entries: Arc::default() }
    }

    /// Logs what has changed since the last call. The entries are in the order of their names.
    pub fn set(&self, entries: Vec<MissingSecret>) {
        let (mut former, kind) = (self.lock(), self.kind);
        let find = |list: &[MissingSecret], it: &MissingSecret| {
            list.binary_search_by(|own| own.name.cmp(&it.name)).ok()
        };
        for entry in
            entries.iter().filter(|it| find(&former, it).is_none_or(|at| former[at] != **it))
        {
            let (name, cause) = (&*entry.name, &entry.cause);
            match entry.keeps_former {
                true => tracing::error!(
                    kind,
                    name,
                    cause,
                    "a secret is missing; the former settings stay in force"
                ),
                false => tracing::error!(kind, name, cause, "held back for a missing secret"),
            }
        }
        for entry in former.iter().filter(|it| find(&entries, it).is_none()) {
            tracing::info!(kind, name = &*entry.name, "no secret is missing any more");
        }
        metrics::gauge!(GAUGE, "kind" => kind).set(entries.len() as f64);
        *former = entries;
    }

    pub fn to_announce(&self) -> Vec<MissingSecret> {
        let cut = |entry: &MissingSecret| MissingSecret {
            cause: head(&entry.cause, CAUSE_BYTES).into(),
            ..entry.clone()
        };
        self.lock().iter().take(ANNOUNCED).map(cut).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<MissingSecret>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
