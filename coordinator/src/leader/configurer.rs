//! Puts rules in force: the leader's own file, and those that standbys send.
//!
//! The leader's own go straight into JOURNAL. So they need no room in CONTROL, and may be larger
//! than a message.

use keylane_core::journal::{Committed, Leader, Now};
use keylane_model::{Rules, wire::Capacity};

use crate::rules_file::RulesFile;

enum FileState {
    /// CONTROL may hold later rules than the file's, so it is read to its end first.
    ReadingControl,
    /// The file's rules wait for room in JOURNAL.
    Due {
        bytes: u64,
        reloaded: bool,
    },
    Settled,
}

pub struct Configurer<'a> {
    file: &'a mut RulesFile,
    file_state: FileState,
    /// The file was reloaded while CONTROL was being read.
    reloaded_early: bool,
}

impl<'a> Configurer<'a> {
    pub fn new(file: &'a mut RulesFile) -> Self {
        Self { file, file_state: FileState::ReadingControl, reloaded_early: false }
    }

    /// Waits until the file has been reloaded, and makes it due. It is safe to cancel.
    pub async fn reloaded(&mut self) {
        self.file.reloaded().await;
        match self.file_state {
            FileState::ReadingControl => self.reloaded_early = true,
            FileState::Due { .. } | FileState::Settled => self.make_due(true),
        }
    }

    fn make_due(&mut self, reloaded: bool) {
        let bytes = serde_json::to_vec(self.file.rules()).expect("plain data").len() as u64;
        self.file_state = FileState::Due { bytes, reloaded };
    }

    /// The new leader has read all that CONTROL held at its claim.
    pub fn handle_control_read(&mut self, leader: &Leader) {
        if self.reloaded_early || self.file.counts_at_takeover(leader.state()) {
            self.make_due(self.reloaded_early);
        } else {
            self.file_state = FileState::Settled;
            if **leader.state().routes().rules() != *self.file.rules() {
                tracing::warn!("the rules were changed after this file was loaded, so they stay");
            }
        }
    }

    /// Rules at this sequence of CONTROL, from a standby's reload or a coordinator of release 0.1.
    pub fn handle_sent(
        &self,
        rules: Rules,
        capacity: Capacity,
        seq: u64,
        leader: &mut Leader,
        now: Now,
    ) {
        if rules.revision >= leader.state().routes().rules().revision {
            leader.decide(now, |core| {
                core.configure(rules, capacity);
                if self.file.predates(seq) {
                    core.note_reload();
                }
            });
        }
    }

    /// Puts the file's rules in force if they are due and fit, and follows a change of the
    /// streams' caps. `measured` is the capacity by those caps, once they are known.
    pub fn apply(&mut self, leader: &mut Leader, measured: Option<Capacity>, now: Now) {
        let routes = leader.state().routes();
        let stored = routes.is_configured().then(|| routes.capacity());
        let Some(capacity) = measured.or(stored) else { return };
        match self.file_state {
            FileState::Due { .. } if self.file.is_held_back_by(leader.state()) => {
                self.file.log_held_back(leader.state());
                self.file_state = FileState::Settled;
            }
            FileState::Due { bytes, reloaded } => {
                let is_new = stored.is_none() || **routes.rules() != *self.file.rules();
                if is_new && (bytes > most_bytes(leader) || !leader.has_room_for(bytes)) {
                    return;
                }
                leader.decide(now, |core| {
                    let capacity = stored.filter(|_| !is_new).unwrap_or(capacity);
                    core.configure(self.file.rules().clone(), capacity);
                    if reloaded {
                        core.note_reload();
                    }
                });
                self.file.handle_applied(leader.state());
                self.file_state = FileState::Settled;
            }
            FileState::Settled
                if stored.is_some_and(|it| it != capacity) && !leader.is_crowded() =>
            {
                let rules = Rules::clone(routes.rules());
                leader.decide(now, |core| core.configure(rules, capacity));
            }
            FileState::ReadingControl | FileState::Settled => {}
        }
    }

    pub fn handle_commit(&mut self, committed: &Committed) {
        match self.file_state {
            FileState::ReadingControl | FileState::Due { .. } => {}
            FileState::Settled => self.file.observe_rules(&committed.rules),
        }
    }

    /// Whether events may be rendered: no file waits that will soon replace the rules in force.
    pub fn is_settled(&self, leader: &Leader) -> bool {
        match self.file_state {
            FileState::ReadingControl => false,
            FileState::Due { bytes, .. } => bytes > most_bytes(leader),
            FileState::Settled => true,
        }
    }

    /// Says so if the file's rules can never fit.
    pub fn warning(&self, leader: &Leader) -> Option<String> {
        let FileState::Due { bytes, .. } = self.file_state else { return None };
        (bytes > most_bytes(leader)).then(|| {
            format!(
                "the active coordinator's rules are held back: they take {bytes} bytes, more \
                 than a quarter of JOURNAL; raise that stream's cap, or split the pipeline"
            )
        })
    }
}

/// A journal that is trimmed down to half of its cap has room for this much.
fn most_bytes(leader: &Leader) -> u64 {
    leader.journal_cap() / 4
}
