//! Follows the config file.
//!
//! It polls the content by path, which works however the file is replaced: in place, by a rename
//! or by swapping a link above it.

use std::{sync::Arc, time::Duration};

use keylane_config::{Config, ConfigError};
use tokio::{signal::unix::Signal, sync::watch};

use super::config_file::ConfigFile;

/// A change is applied once two reads this far apart agree, so it takes effect within twice this
/// time.
const POLL: Duration = Duration::from_millis(500);
/// The interval after SIGHUP. It is shorter, because whoever sent the signal has most likely
/// finished writing.
const POLL_AFTER_HANGUP: Duration = Duration::from_millis(50);

pub(super) async fn follow(
    file: ConfigFile,
    first: Vec<u8>,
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

    let file = Arc::new(file);
    let mut changes = ChangeDetector::new(Some(first));
    loop {
        tokio::select! {
            () = tokio::time::sleep(if changes.hangup_pending { POLL_AFTER_HANGUP } else { POLL }) => {}
            Some(()) = hangup.recv() => changes.note_hangup(),
        }
        let (file, sender) = (file.clone(), sender.clone());
        let step = tokio::task::spawn_blocking(move || {
            let content = keylane_config::read(&file.path);
            if changes.should_reload(content.as_ref().ok().cloned()) {
                apply(&file, content, &sender);
            }
            changes
        });
        let Ok(next) = step.await else { return };
        changes = next;
    }
}

const RELOADS: &str = "keylane_config_reloads_total";
const REFUSED: &str = "keylane_config_refused";

/// `None` if the file cannot be read.
type Content = Option<Vec<u8>>;

/// Decides which reads to act on.
struct ChangeDetector {
    last_handled: Content,
    previous: Option<Content>,
    /// SIGHUP came: act even on the same content, so that secrets' files are read again.
    hangup_pending: bool,
}

impl ChangeDetector {
    fn new(content: Content) -> Self {
        Self { last_handled: content, previous: None, hangup_pending: false }
    }

    fn note_hangup(&mut self) {
        self.hangup_pending = true;
    }

    fn should_reload(&mut self, content: Content) -> bool {
        let stable = self.previous.as_ref() == Some(&content);
        let act = stable && (self.hangup_pending || content != self.last_handled);
        if act {
            (self.last_handled, self.hangup_pending) = (content.clone(), false);
        }
        self.previous = Some(content);
        act
    }
}

fn apply(
    file: &ConfigFile,
    content: Result<Vec<u8>, ConfigError>,
    sender: &watch::Sender<Arc<Config>>,
) {
    let old = sender.borrow().clone();
    let result = content.and_then(|bytes| {
        let new = file.config(&bytes)?;
        if bytes.trim_ascii().is_empty() || (old.has_routes() && !new.has_routes()) {
            let hint = "it may be half written; to run without any, restart";
            return Err(ConfigError::whole(&file.path, "it has no routes", hint));
        }
        Ok(new)
    });
    let label = if result.is_ok() { "applied" } else { "refused" };
    metrics::counter!(RELOADS, "result" => label).increment(1);
    metrics::gauge!(REFUSED).set(u8::from(result.is_err()));
    match result {
        Ok(mut new) => {
            let kept = keep_fixed(&old, &mut new);
            if !kept.is_empty() {
                tracing::warn!(keys = kept.join(", "), "these keys change only with a restart");
            }
            let (routes, rules) = (new.rules.routes.len(), new.rules.fingerprint());
            sender.send_replace(Arc::new(new));
            tracing::info!(routes, rules, "config reloaded");
        }
        Err(error) => {
            let mistakes = error.brief().collect::<Vec<_>>().join(" | ");
            tracing::error!(%mistakes, "config refused; the old one stays in force");
        }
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

    fn acted_on(changes: &mut ChangeDetector, reads: &[&str]) -> Vec<String> {
        let should_reload = |read: &&&str| changes.should_reload(Some(read.as_bytes().into()));
        reads.iter().filter(should_reload).map(|read| read.to_string()).collect()
    }

    #[test]
    fn a_change_counts_once_and_only_when_two_reads_agree() {
        let mut changes = ChangeDetector::new(Some(b"old".into()));
        let reads = ["old", "old", "", "ne", "new", "new", "new", "x", "new", "new"];
        assert_eq!(acted_on(&mut changes, &reads), ["new"]);
    }

    #[test]
    fn a_signal_reloads_the_same_content_once() {
        let mut changes = ChangeDetector::new(Some(b"old".into()));
        changes.note_hangup();
        assert_eq!(acted_on(&mut changes, &["old", "old", "old", "old"]), ["old"]);
    }
}
