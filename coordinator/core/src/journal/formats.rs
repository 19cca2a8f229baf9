//! The formats of JOURNAL and of snapshots. A leader writes the newest, and reads them all.

use std::io::{self, Read, Write};

use bytes::Bytes;
use keylane_model::codec::{self, CodecError};

use super::{entry::Entry, v1};
use crate::{fact::Fact, state::State};

const ENTRY_FORMAT: u8 = 2;
const COMMIT_FORMAT: u8 = 2;
const SNAPSHOT_FORMAT: u8 = 2;

impl Entry {
    pub fn encode(&self) -> Bytes {
        codec::encode_as(ENTRY_FORMAT, self, self.facts.len() + 128)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        match codec::split(bytes, ENTRY_FORMAT)? {
            (1, rest) => codec::read::<v1::Entry>(rest).map(Self::from),
            (_, rest) => codec::read(rest),
        }
    }
}

pub fn encode_commit(facts: &[Fact]) -> Bytes {
    codec::encode_as(COMMIT_FORMAT, facts, 32 * facts.len())
}

pub fn decode_commit(bytes: &[u8]) -> Result<Vec<Fact>, CodecError> {
    match codec::split(bytes, COMMIT_FORMAT)? {
        (1, rest) => codec::read(rest).map(v1::upgrade_facts),
        (_, rest) => codec::read(rest),
    }
}

pub fn write_snapshot(state: &State, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&[SNAPSHOT_FORMAT])?;
    state.write_sections(out)
}

pub fn read_snapshot(input: &mut impl Read) -> Result<State, CodecError> {
    let mut format = [0];
    input.read_exact(&mut format).map_err(CodecError::damaged)?;
    match codec::check_format(format[0], SNAPSHOT_FORMAT)? {
        1 => codec::read_from::<v1::State>(input).map(|old| State::restore(old.into())),
        _ => State::read_sections(input),
    }
}
