//! Takes a join's next step, when a part arrives, its timer is due or the rules have changed.

use keylane_model::{Reason, Seq};

use crate::{
    decider::Decider,
    fact::EventFact,
    outcomes::ending::Ending,
    rules::join::{self, JoinStep},
    tasks::results::end,
};

/// Does nothing unless the event is a part.
pub fn settle(decider: &mut Decider, seq: Seq) {
    let Some(record) = decider.state().lanes().event(seq) else { return };
    match join::step(decider.state(), seq, record, decider.now) {
        JoinStep::Nothing => {}
        JoinStep::End(seqs, ending) => {
            seqs.into_iter().for_each(|it| end(decider, it, ending.clone()))
        }
        JoinStep::Advance(join, stage) => {
            for (older, newer) in join.replaced {
                let why = format!("seq {newer} is the same part, and is newer");
                end(decider, older, Ending::because(Reason::Superseded, why));
            }
            for seq in join.parts {
                let marks = decider.state().lanes().event(seq).map(|it| it.marks());
                if let Some(marks) = marks.filter(|it| it.stage() != Some(stage)) {
                    decider.record(EventFact::Marked(seq, marks.at_stage(stage)));
                    decider.touch([seq]);
                }
            }
        }
    }
}
