//! Safeguards that the simulation takes out, one at a time, to show that its checkers notice.
//!
//! Only the feature `sabotage` can take one out, and only the simulation's tests ask for that
//! feature. Without it, [`Safeguard::holds`] is the constant `true`.

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Safeguard {
    /// A result counts only with its event's latest fence.
    FenceCheck,
    /// JOURNAL is written by compare-and-set.
    CompareAndSet,
    /// A WORK message is acked only once its results are stored.
    ResultBeforeAck,
    IdDedupe,
    /// An id is looked up in the segments too.
    SealedIds,
    /// A task that is delivered again does not start again.
    TaskDedupe,
    /// A chained task waits for the stored result that it names.
    ChainWait,
    /// Chains are recalled when a ready event finds no room.
    ChainRecall,
    /// Idempotent actions stop with their lease.
    LeaseDeadline,
    /// A coordinator can start and lead while CONTROL is full.
    ControlRoom,
    /// JOURNAL keeps room for the commits that let it be trimmed.
    JournalRoom,
    /// Dead letters can be replayed while ASIDE is full.
    AsideRoom,
    /// An event that needs approval waits for it.
    Approval,
    /// A joined event uses up its parts.
    JoinOnce,
    /// `on_stuck` reports what waits for an operator.
    StuckReport,
    /// A member that fails its checks is stopped before its successor starts.
    StopFirst,
}

#[cfg(not(feature = "sabotage"))]
impl Safeguard {
    #[inline]
    pub fn holds(self) -> bool {
        true
    }
}

#[cfg(feature = "sabotage")]
static TAKEN_OUT: std::sync::OnceLock<Safeguard> = std::sync::OnceLock::new();

#[cfg(feature = "sabotage")]
impl Safeguard {
    pub fn holds(self) -> bool {
        TAKEN_OUT.get() != Some(&self)
    }

    /// For the rest of this process.
    pub fn take_out(self) {
        TAKEN_OUT.set(self).expect("only one safeguard is taken out");
    }
}
