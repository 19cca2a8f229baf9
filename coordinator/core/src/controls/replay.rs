//! `dead replay`. Its reply waits for the letters that must be rendered again, since only then is
//! it known whether they are overtaken.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{
    Seq, Time,
    view::{PAGE_ROWS, Reply},
    wire::{
        DeadFilter,
        replay::{LetterView, ReplayCounts, Standing},
    },
};

use super::{
    dead_letters::{NO_MATCH, bounded},
    reply::{answer, refused},
};
use crate::{
    admission::arrival::Arrival,
    decider::Decider,
    outcomes::dead_letters::DeadLetter,
    replays::{
        replayer::{self, CommitBudget, Settled},
        standing,
    },
    state::State,
};

/// After this long, a reply says how many letters are still queued.
const REPLY_WITHIN: Duration = Duration::from_secs(2);
/// The most that the letters of one page take as JSON.
const PAGE_BYTES: usize = 600 << 10;

/// The replays that are not yet answered. A takeover loses their replies, but not their work.
#[derive(Default)]
pub struct Replies {
    unanswered: Vec<Unanswered>,
    pub budget: CommitBudget,
}

struct Unanswered {
    token: u64,
    since: Time,
    queued: BTreeMap<Seq, LetterView>,
    reply: Reply,
    counts: ReplayCounts,
}

impl Replies {
    pub fn deadline(&self, state: &State, now: Time) -> Option<Time> {
        let reply = self.unanswered.first().map(|first| first.since + REPLY_WITHIN);
        replayer::next_due(state).map(|_| now).or(reply)
    }

    pub fn replay(&mut self, decider: &mut Decider, token: u64, filter: DeadFilter) {
        let LetterPage { letters, older, rest, remaining } = page(decider.state(), filter.clone());
        if letters.is_empty() {
            return answer(decider, token, refused(NO_MATCH));
        }
        let mut unanswered = Unanswered {
            token,
            since: decider.now,
            queued: BTreeMap::new(),
            reply: Reply { rest, remaining, ..Reply::default() },
            counts: ReplayCounts { dry_run: filter.dry_run, ..ReplayCounts::default() },
        };
        for letter in letters.into_iter().chain(older) {
            let runs = letter.standing.runs(filter.force);
            if runs && !filter.dry_run {
                replayer::queue(decider, letter.seq, filter.force);
                unanswered.queued.insert(letter.seq, letter);
            } else {
                unanswered.counts.add(letter.standing, filter.force);
                unanswered.reply.letters.push(letter);
            }
        }
        self.unanswered.push(unanswered);
        self.settle(decider);
    }

    pub fn readmit(&mut self, decider: &mut Decider, seq: Seq, arrival: Arrival) {
        let mut settled = Vec::new();
        replayer::readmit(decider, seq, arrival, &mut self.budget, &mut settled);
        self.answer(decider, &settled);
    }

    pub fn settle(&mut self, decider: &mut Decider) {
        let mut settled = Vec::new();
        replayer::advance(decider, &mut self.budget, &mut settled);
        self.answer(decider, &settled);
    }

    fn answer(&mut self, decider: &mut Decider, settled: &[Settled]) {
        for open in &mut self.unanswered {
            for &(seq, standing) in settled {
                let Some(letter) = open.queued.remove(&seq) else { continue };
                open.counts.add(standing, false);
                if standing != Standing::Current && open.reply.letters.len() < PAGE_ROWS {
                    open.reply.letters.push(LetterView { standing, ..letter });
                }
            }
        }
        let now = decider.now;
        let is_due = |open: &mut Unanswered| {
            open.queued.is_empty() || !(open.since..open.since + REPLY_WITHIN).contains(&now)
        };
        for open in self.unanswered.extract_if(.., is_due) {
            let counts = ReplayCounts { queued: open.queued.len() as u64, ..open.counts };
            answer(decider, open.token, open.reply.with_counts(counts));
        }
    }
}

/// The dead letters that one command takes, and how to ask for those that follow.
struct LetterPage {
    letters: Vec<LetterView>,
    /// Letters of later pages that died again after a replay, and are older than some of these.
    older: Vec<LetterView>,
    rest: Option<DeadFilter>,
    remaining: u64,
}

fn page(state: &State, filter: DeadFilter) -> LetterPage {
    let filter = bounded(state, filter);
    let all = state.dead_letters();
    let (mut letters, mut bytes) = (Vec::new(), 0);
    let (mut older, mut remaining, mut last) = (Vec::new(), 0, Seq(0));
    for (seq, letter) in all.matching(&filter, false).filter(|(seq, _)| !all.is_replaying(*seq)) {
        let age = letter.record.age(*seq);
        if letters.len() < PAGE_ROWS && bytes < PAGE_BYTES {
            let view = view(state, *seq, letter);
            // JSON writes a control character as six bytes.
            bytes += 100 + view.route.len() + 6 * (view.id.len() + view.key.len());
            letters.push((age, view));
            last = *seq;
        } else if age <= last
            && !filter.dry_run
            && standing::of_letter(state, *seq, letter).runs(filter.force)
        {
            older.push(view(state, *seq, letter));
        } else {
            remaining += 1;
        }
    }
    letters.sort_by_key(|(age, _)| *age);
    let rest = (remaining > 0).then_some(DeadFilter { after: Some(last), ..filter });
    LetterPage {
        letters: letters.into_iter().map(|(_, view)| view).collect(),
        older,
        rest,
        remaining,
    }
}

fn view(state: &State, seq: Seq, letter: &DeadLetter) -> LetterView {
    let outcome = &letter.finished.outcome;
    LetterView {
        id: outcome.id.clone(),
        key: outcome.key.clone(),
        route: outcome.route.clone(),
        seq,
        standing: standing::of_letter(state, seq, letter),
    }
}
