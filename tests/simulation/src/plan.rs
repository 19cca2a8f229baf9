//! What kind of run a seed is: what strains the pipeline, and how much room its broker has.

use std::{ops::Range, time::Duration};

use keylane_model::{ObjectStore, Time, subjects::Asset};

use crate::dice::Dice;

/// How long events are sent and faults begin.
pub const STORM: Duration = Duration::from_secs(10);
/// When the target is down under [`Strain::Downtime`].
pub const DOWNTIME: Range<Duration> = Duration::from_secs(2)..Duration::from_secs(8);
/// The true time at which a run begins.
pub const EPOCH: Time = Time(1_800_000_000_000_000);

/// What a seed does on top of the ordinary, so as to fill some of the streams or the executors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strain {
    Ordinary,
    /// Every coordinator stays away while the executors renew their leases.
    Absence,
    /// Large batches fail with long output, and each of their events has a follow-up.
    Failures,
    /// Many bodies go to a source with no route. The operator adds one, and replays them.
    Misspelling,
    /// Large bodies wait on a paused key, each for several routes.
    Backlog,
    /// Tenants of different weights flood many keys, and small ones come by.
    Tenants,
    /// Many keys of different priorities wait at once.
    Priorities,
    /// The target behind a breaker is down for some seconds.
    Downtime,
    /// Long runs of quick events on a few keys, whose chains meet controls and faults.
    BusyKeys,
    /// Events wait for each other and for an operator, who forgets some.
    Gates,
}

impl Strain {
    pub fn of(seed: u64) -> Self {
        match seed % 25 {
            0 => Self::Absence,
            1 => Self::Failures,
            2 => Self::Misspelling,
            3 => Self::Backlog,
            4 => Self::Tenants,
            5 => Self::Priorities,
            6 => Self::Downtime,
            7..=9 => Self::BusyKeys,
            _ if seed % 50 == 22 || seed % 25 == 21 => Self::Gates,
            _ => Self::Ordinary,
        }
    }

    /// Whether it has more work than the executors have room for.
    pub fn is_crowd(self) -> bool {
        matches!(self, Self::Tenants | Self::Priorities)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    Freeze,
    /// One machine loses the network.
    Cut,
    /// The broker restarts.
    Outage,
    /// The broker restarts without its last writes.
    PowerCut,
    ClockJump,
    Drain,
    Abort,
}

/// How actions behave during the storm, as percentages.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub failing: u32,
    pub slow: u32,
    pub long_output: u32,
}

#[derive(Debug)]
pub struct Plan {
    pub strain: Strain,
    pub keys: u32,
    /// The percentage of bursts that have large bodies.
    pub large: u32,
    pub habits: Habits,
    /// Each seed has only some kinds, so that no kind hides another.
    pub faults: Vec<Fault>,
    /// Of a thousand messages, how many are lost, repeated or late, and how many are slow.
    pub lossy: u32,
    pub slow: u32,
    /// One step in so many is a process's last for a while.
    pub fragile: Option<u32>,
    /// The run goes on until the sweep for orphans has had its time.
    pub lingers: bool,
    /// It has a power cut whatever its other faults are.
    pub loses_power: bool,
    pub caps: [(Asset, u64); 8],
}

impl Plan {
    pub fn new(seed: u64, dice: &mut Dice) -> Self {
        use Fault::*;
        let strain = Strain::of(seed);
        let mut faults = vec![Crash, Freeze, Cut, Outage, ClockJump, Drain, Abort];
        faults.retain(|_| dice.percent(55));
        faults.extend(dice.percent(10).then_some(PowerCut));
        let habits = Habits {
            failing: dice.pick(&[0, 10, 40]),
            slow: dice.pick(&[0, 10, 40]),
            long_output: dice.pick(&[0, 0, 50]),
        };
        Self {
            keys: dice.pick(&[1, 2, 3, 6]),
            large: dice.pick(&[0, 0, 10]),
            lossy: dice.pick(&[0, 0, 5, 20]),
            slow: dice.pick(&[0, 20, 200]),
            fragile: dice.pick(&[None, None, Some(1000), Some(200)]),
            lingers: seed % 500 == 499,
            loses_power: seed % 25 >= 23,
            caps: Asset::ALL.map(|asset| (asset, kibibytes(asset, strain, dice) << 10)),
            strain,
            habits,
            faults,
        }
    }
}

fn kibibytes(asset: Asset, strain: Strain, dice: &mut Dice) -> u64 {
    use ObjectStore::{Aside, Bodies, Snapshots};
    match (asset, strain) {
        (Asset::Journal, Strain::Ordinary | Strain::Absence) => dice.pick(&[128, 128, 1024]),
        (Asset::Journal, Strain::Failures) => 256,
        (Asset::Journal, _) => 1024,
        (Asset::Control, Strain::Absence) => 12,
        (Asset::Control | Asset::History, _) => 256,
        (Asset::Inbox | Asset::Work, _) => 512,
        // The ingest stores the bodies of a mebibyte of its spool together.
        (Asset::Objects(Bodies), _) => 1280,
        (Asset::Objects(Aside), Strain::Misspelling | Strain::Backlog) => 512,
        (Asset::Objects(Aside), _) => 2048,
        (Asset::Objects(Snapshots), Strain::Ordinary) => dice.pick(&[256, 8192]),
        (Asset::Objects(Snapshots), _) => 8192,
    }
}
