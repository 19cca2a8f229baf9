//! Names what holds a room that is short, and how to free it.

use super::context::Views;
use crate::survey::{EventRoom, Holders};

/// Keys are cut to this length, so that the warning stays readable.
const KEY_SHOWN: usize = 100;

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

fn list<'a>(holders: impl Iterator<Item = (&'a str, u64)>) -> String {
    let named = holders.map(|(name, bytes)| {
        format!("{:?} ({})", keylane_model::text::head(name, KEY_SHOWN), size(bytes))
    });
    Vec::from_iter(named).join(", ")
}

impl Views<'_> {
    /// Says how many dead letters were dropped for room, as long as any are left.
    pub(super) fn dropped_letters(&self) -> Option<String> {
        let letters = self.state.dead_letters();
        let dropped = letters.evicted();
        (dropped > 0 && !letters.is_empty())
            .then(|| format!("dead letters dropped to make room, in all: {dropped}"))
    }

    /// The warning for a room that is short.
    pub(super) fn crowding(&self, holders: &Holders) -> String {
        let (trouble, stream) = match holders.room {
            EventRoom::Bodies => {
                ("BODIES is short of room, so large bodies may wait in spools", "BODIES")
            }
            EventRoom::Aside => ("ASIDE is short of room, so intake and replays may wait", "ASIDE"),
            EventRoom::Waiting => ("the cap on waiting events is reached", "SNAPSHOTS"),
        };
        let (mut sentences, mut cures) = (vec![trouble.to_owned()], Vec::new());
        if let Some((key, _)) = holders.keys.first() {
            let keys = list(holders.keys.iter().map(|(key, bytes)| (&**key, *bytes)));
            let routes = holders.routes.iter();
            let routes = list(routes.map(|&(id, bytes)| (&**self.state.routes().name(id), bytes)));
            sentences.push(format!(
                "Unfinished events hold {}, most of it on the keys {keys} and the routes {routes}",
                size(holders.unfinished)
            ));
            let first = self.state.lanes().lane(key).and_then(|lane| lane.events().front());
            cures.push(match first.and_then(|&seq| self.obstacle(seq)?.remedy) {
                Some(remedy) => format!("let them run (`{remedy}`), cancel them"),
                None => "let them run (see `keylane why KEY`), cancel them".to_owned(),
            });
        }
        let replaying =
            holders.room != EventRoom::Waiting && self.state.dead_letters().has_replaying();
        if holders.dead > 0 {
            sentences.push(format!("Dead letters hold {}", size(holders.dead)));
        }
        if holders.dead > 0 || replaying {
            cures.push("drop dead letters (`keylane dead drop`)".to_owned());
        }
        cures.push(format!("raise the cap of {stream}"));
        format!("{}. To free it: {}", sentences.join(". "), cures.join(", or "))
    }
}
