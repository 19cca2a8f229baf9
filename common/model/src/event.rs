//! An event as it arrived.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ObjectRef, Time, codec::Stored, header, subjects::is_reply_subject};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub source: String,
    /// The sender's id or a new one, fixed before the first attempt to store the event.
    pub id: String,
    /// The sender's key.
    pub key: Option<String>,
    /// Where it came by NATS.
    pub subject: Option<String>,
    /// Lower-case names, without credentials.
    pub headers: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub body: Body,
    pub received: Time,
    /// The token of the subject on which the sender awaits outcomes.
    pub wait: Option<u64>,
    /// Published straight to INBOX, so no ingest checked its credentials.
    pub direct: bool,
    /// Why no route may use it, such as headers that cannot be read. It ends as `invalid`.
    pub flaw: Option<String>,
}

impl Stored for Event {}

impl Event {
    /// The first value of a header. `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(own, _)| own == name);
        found.map(|(_, value)| value.as_str())
    }

    /// Its headers without the internal ones.
    pub fn sent_headers(&self) -> impl Iterator<Item = &(String, String)> {
        self.headers.iter().filter(|(name, _)| !header::is_internal(name))
    }

    /// Where its sender wants the list of outcomes. Only a NATS sender may ask.
    pub fn reply_to(&self) -> Option<&str> {
        self.subject.as_ref()?;
        self.header(header::REPLY_TO).filter(|subject| is_reply_subject(subject))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Inline(Bytes),
    Object { object: ObjectRef, len: u64 },
}

impl Default for Body {
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

impl Body {
    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Object { len, .. } => *len,
        }
    }

    pub fn object(&self) -> Option<ObjectRef> {
        match self {
            Self::Inline(_) => None,
            Self::Object { object, .. } => Some(*object),
        }
    }
}
