//! Follows the config's files.
//!
//! It polls their content by path, which works however a file is replaced: in place, by a rename or
//! by swapping a link above it. All the files are read, compared and applied as one set.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use keylane_config::{Config, ConfigError, Files};
use keylane_model::Text;
use tokio::{signal::unix::Signal, sync::watch};

use super::config_file::{self, Adjust};

/// A change is applied once two reads this far apart agree, so it takes effect within twice this
/// time.
const POLL: Duration = Duration::from_millis(500);
/// The interval after SIGHUP. It is shorter, because whoever sent the signal has most likely
/// finished writing.
const POLL_AFTER_HANGUP: Duration = Duration::from_millis(50);

pub(super) async fn follow(
    first: Files,
    adjust: Box<Adjust>,
    sender: watch::Sender<Arc<Config>>,
    mut hangup: Signal,
) {
    metrics::describe_counter!(RELOADS, "Changes of the config file, applied or refused.");
    metrics::describe_gauge!(
        REFUSED,
        "1 while the config file is wrong and an older one in force."
    );
    metrics::counter!(RELOADS, "result" => "applied").increment(0);
    metrics::counter!(RELOADS, "result" => "refused").increment(0);
    metrics::gauge!(REFUSED).set(0);

    let changes = ChangeDetector::new(Some(first.clone()));
    let mut guarded = GuardedSources::default();
    guarded.update(&sender.borrow(), &first);
    let mut follower =
        Follower { changes, guarded, in_force: first.clone(), latest: first, adjust, sender };
    loop {
        let changes = &mut follower.changes;
        tokio::select! {
            () = tokio::time::sleep(if changes.hangup_pending { POLL_AFTER_HANGUP } else { POLL }) => {}
            Some(()) = hangup.recv() => changes.note_hangup(),
        }
        let step = tokio::task::spawn_blocking(move || {
            follower.poll();
            follower
        });
        let Ok(next) = step.await else { return };
        follower = next;
    }
}

const RELOADS: &str = "keylane_config_reloads_total";
const REFUSED: &str = "keylane_config_refused";

/// Decides which reads to act on.
struct ChangeDetector<T> {
    last_handled: T,
    previous: Option<T>,
    /// SIGHUP came: act even on the same content, so that secrets' files are read again.
    hangup_pending: bool,
}

impl<T: Clone + PartialEq> ChangeDetector<T> {
    fn new(content: T) -> Self {
        Self { last_handled: content, previous: None, hangup_pending: false }
    }

    fn note_hangup(&mut self) {
        self.hangup_pending = true;
    }

    fn should_reload(&mut self, content: T) -> bool {
        let stable = self.previous.as_ref() == Some(&content);
        let act = stable && (self.hangup_pending || content != self.last_handled);
        if act {
            (self.last_handled, self.hangup_pending) = (content.clone(), false);
        }
        self.previous = Some(content);
        act
    }
}

struct Follower {
    /// A read is `None` if the main file cannot be read.
    changes: ChangeDetector<Option<Files>>,
    guarded: GuardedSources,
    in_force: Files,
    latest: Files,
    adjust: Box<Adjust>,
    sender: watch::Sender<Arc<Config>>,
}

impl Follower {
    fn poll(&mut self) {
        let read = self.latest.read_again().map(|files| self.latest = files);
        if !self.changes.should_reload(read.is_ok().then(|| self.latest.clone())) {
            return;
        }
        let old = self.sender.borrow().clone();
        let result = read.and_then(|()| self.load(&old));
        let label = if result.is_ok() { "applied" } else { "refused" };
        metrics::counter!(RELOADS, "result" => label).increment(1);
        metrics::gauge!(REFUSED).set(u8::from(result.is_err()));
        match result {
            Ok(new) => self.apply(&old, new),
            Err(error) => {
                let mistakes = error.brief().collect::<Vec<_>>().join(" | ");
                tracing::error!(%mistakes, "config refused; the old one stays in force");
            }
        }
    }

    fn load(&self, old: &Config) -> Result<Config, ConfigError> {
        let (new, main) = (config_file::load(&self.latest, &self.adjust)?, self.latest.main());
        let emptied = self.latest.emptied_since(&self.in_force);
        if emptied == Some(main) || (old.has_routes() && !new.has_routes()) {
            let hint = "it may be half written; to run without any, restart";
            return Err(ConfigError::whole(main, "it has no routes", hint));
        }
        if let Some(file) = emptied {
            let hint = "it may be half written; to drop its routes, delete it";
            return Err(ConfigError::whole(file, "it is empty", hint));
        }
        if let Some(source) = self.guarded.opened_by(&new) {
            let message = format!("a route would read {source:?} without its former credentials");
            let hint =
                format!("restore them, or to open that source add an empty [sources.{source}]");
            return Err(ConfigError::whole(main, &message, &hint));
        }
        Ok(new)
    }

    fn apply(&mut self, old: &Config, mut new: Config) {
        let kept = keep_fixed(old, &mut new);
        if !kept.is_empty() {
            tracing::warn!(keys = kept.join(", "), "these keys change only with a restart");
        }
        let (routes, rules) = (new.rules.routes.len(), new.rules.fingerprint());
        self.guarded.update(&new, &self.latest);
        self.in_force = self.latest.clone();
        self.sender.send_replace(Arc::new(new));
        tracing::info!(routes, rules, "config reloaded");
    }
}

/// The sources that had credentials when they were last defined. With `include`, a source and the
/// routes that read it may be in different files, which can vanish and return in any order.
#[derive(Default)]
struct GuardedSources(BTreeSet<Text>);

impl GuardedSources {
    fn update(&mut self, config: &Config, files: &Files) {
        self.0.retain(|name| !config.sources.contains_key(name));
        if files.has_includes() {
            self.0.extend(config.rules.sealed.iter().cloned());
        }
    }

    /// One of them that a route of `config` reads, although it is no longer defined.
    fn opened_by<'a>(&self, config: &'a Config) -> Option<&'a Text> {
        let mut read = config.rules.routes.values().flat_map(|route| route.sources());
        read.find(|&name| self.0.contains(name) && !config.sources.contains_key(name))
    }
}

/// Restores the old value of each key that needs a restart to change, and returns the names of
/// those that differed.
fn keep_fixed(old: &Config, new: &mut Config) -> Vec<&'static str> {
    fn keep<T: Clone + PartialEq>(
        name: &'static str,
        old: &T,
        new: &mut T,
    ) -> Option<&'static str> {
        (old != new).then(|| {
            new.clone_from(old);
            name
        })
    }
    let kept = [keep("name", &old.name, &mut new.name), keep("nats", &old.nats, &mut new.nats)];
    kept.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acted_on<'a>(changes: &mut ChangeDetector<&'a str>, reads: &[&'a str]) -> Vec<String> {
        let should_reload = |read: &&&'a str| changes.should_reload(**read);
        reads.iter().filter(should_reload).map(|read| read.to_string()).collect()
    }

    #[test]
    fn a_change_counts_once_and_only_when_two_reads_agree() {
        let mut changes = ChangeDetector::new("old");
        let reads = ["old", "old", "", "ne", "new", "new", "new", "x", "new", "new"];
        assert_eq!(acted_on(&mut changes, &reads), ["new"]);
    }

    #[test]
    fn a_signal_reloads_the_same_content_once() {
        let mut changes = ChangeDetector::new("old");
        changes.note_hangup();
        assert_eq!(acted_on(&mut changes, &["old", "old", "old", "old"]), ["old"]);
    }
}
