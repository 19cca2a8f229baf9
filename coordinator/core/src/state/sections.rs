//! The state as a list of named sections, which is format 2 of a snapshot.
//!
//! A new part of the state is one more name in the list. An older snapshot lacks that section, and
//! the part is then at its default.

use std::io::{self, Read, Write};

use keylane_model::codec::{self, CodecError};

use super::parts::{Parts, State};

/// In place of a name, this ends the list.
const END: &str = "";

macro_rules! sections {
    ($($name:literal: $part:ident),*) => {
        impl State {
            pub(crate) fn write_sections(&self, out: &mut impl Write) -> io::Result<()> {
                let Parts { $($part),* } = &self.parts;
                $(codec::write_into(&($name, $part), out)?;)*
                codec::write_into(END, out)
            }

            pub(crate) fn read_sections(input: &mut impl Read) -> Result<Self, CodecError> {
                let mut parts = Parts::default();
                loop {
                    match codec::read_from::<String>(input)?.as_str() {
                        END => return Ok(Self::restore(parts)),
                        $($name => parts.$part = codec::read_from(input)?,)*
                        name => return Err(CodecError::Newer(format!("unknown section {name:.40?}"))),
                    }
                }
            }
        }
    };
}

sections!(
    "now": now,
    "leadership": leadership,
    "routes": routes,
    "memory": memory,
    "dedupe": dedupe,
    "lanes": lanes,
    "chains": chains,
    "tenures": tenures,
    "unpublished": unpublished,
    "follow_ups": follow_ups,
    "dead_letters": dead_letters,
    "groups": groups,
    "limits": limits,
    "tenants": tenants,
    "incidents": incidents,
    "replays": replays,
    "results": results,
    "reply_lists": reply_lists,
    "segments": segments,
    "outcome_index": outcome_index,
    "audit": audit,
    "pauses": pauses,
    "keeping": keeping,
    "charts": charts
);
