//! Which format each message between services is written in, and reading all of them.

use bytes::Bytes;

use super::{
    control::{Control, Lease, TaskResult},
    work::{Order, Work},
};
use crate::{
    Input, Protocol, ReaderTooOld, Rules, TenureId,
    codec::{self, CodecError},
    digest::Digest,
    v1,
};

const WORK_FORMAT: u8 = 2;
const CONTROL_FORMAT: u8 = 2;
const USUAL_SIZE: usize = 512;

impl Work {
    /// `size` is a guess at the encoded size.
    pub fn encode_for(&self, executor: Protocol, size: usize) -> Bytes {
        match executor {
            Protocol::FIRST => codec::encode_as(1, &v1::Work::from(self.clone()), size),
            _ => codec::encode_as(WORK_FORMAT, self, size),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        let work: Self = match codec::split(bytes, WORK_FORMAT)? {
            (1, rest) => codec::read::<v1::Work>(rest)?.into(),
            (_, rest) => codec::read(rest)?,
        };
        for order in &work.orders {
            if let Order::Run(task) = order {
                task.inputs.iter().try_for_each(|input| Input::check_readable(input))?;
            }
        }
        Ok(work)
    }
}

impl Control {
    pub fn encode_for(self, leader: Protocol) -> Result<Bytes, ReaderTooOld> {
        if leader == Protocol::FIRST || matches!(self, Self::Lease(_)) {
            Ok(codec::encode_as(1, &v1::Control::try_from(self)?, USUAL_SIZE))
        } else {
            Ok(codec::encode_as(CONTROL_FORMAT, &self, USUAL_SIZE))
        }
    }

    /// Any leader can be told results.
    pub fn encode_results(tenure: TenureId, results: Vec<TaskResult>, leader: Protocol) -> Bytes {
        Self::Results { tenure, results }.encode_for(leader).expect("format 1 has results")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        match codec::split(bytes, CONTROL_FORMAT)? {
            (1, rest) => codec::read::<v1::Control>(rest).map(Self::from),
            (_, rest) => codec::read(rest),
        }
    }
}

impl Lease {
    /// Always in format 1, because executors of any release read each other's leases to find a slot.
    pub fn encode(self) -> Bytes {
        Control::Lease(self).encode_for(Protocol::FIRST).expect("format 1 has leases")
    }
}

impl Rules {
    /// Equal for equal rules, wherever they were loaded and by whichever release.
    pub fn fingerprint(&self) -> String {
        let bytes = match v1::downgrade::<v1::Rules, _>(self) {
            Some(old) => codec::encode_as(1, &old, USUAL_SIZE),
            None => serde_json::to_vec(self).expect("plain data").into(),
        };
        format!("{:012x}", Digest::of(&[&bytes]).0 >> 80)
    }
}
