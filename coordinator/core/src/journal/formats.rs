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

/// Encodes a commit while its facts are decided, so that its size is known as it grows.
#[derive(Default)]
pub(super) struct CommitEncoder {
    facts: usize,
    bytes: Vec<u8>,
}

impl CommitEncoder {
    /// `decided` are all of the commit's facts so far, including those that it was given before.
    pub fn catch_up(&mut self, decided: &[Fact]) {
        for fact in &decided[self.facts..] {
            codec::write_into(fact, &mut self.bytes).expect("facts encode into memory");
        }
        self.facts = decided.len();
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Returns the facts as an encoded `Vec<Fact>`, and starts the next commit.
    pub fn finish(&mut self, decided: &[Fact]) -> Bytes {
        self.catch_up(decided);
        let head = codec::encode_as(COMMIT_FORMAT, &std::mem::take(&mut self.facts), 16);
        let commit = [&head[..], &self.bytes].concat();
        self.bytes.clear();
        commit.into()
    }
}

pub fn encode_commit(facts: &[Fact]) -> Bytes {
    CommitEncoder::default().finish(facts)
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
