//! Why a call to the broker failed, in kinds that a caller can choose by.

use std::time::Duration;

/// JetStream's `err_code`s.
pub mod code {
    pub const ACCOUNT_FULL: u32 = 10002;
    pub const NO_PEERS: u32 = 10005;
    pub const UNAVAILABLE: u32 = 10008;
    pub const CONSUMER_NOT_FOUND: u32 = 10014;
    pub const SERVER_FULL: u32 = 10023;
    pub const TOO_MANY_CONSUMERS: u32 = 10026;
    pub const TOO_MANY_STREAMS: u32 = 10027;
    pub const NO_MESSAGE: u32 = 10037;
    pub const NOT_ENABLED_FOR_ACCOUNT: u32 = 10039;
    pub const NO_STORAGE: u32 = 10047;
    pub const INVALID_STREAM: u32 = 10052;
    pub const NAME_IN_USE: u32 = 10058;
    pub const STREAM_NOT_FOUND: u32 = 10059;
    pub const SUBJECTS_OVERLAP: u32 = 10065;
    pub const WRONG_SEQUENCE: u32 = 10071;
    pub const NOT_CLUSTERED: u32 = 10074;
    pub const STREAM_FULL: u32 = 10077;
    pub const CAP_REQUIRED: u32 = 10113;
    pub const NO_TIER: u32 = 10120;
    pub const STREAM_TOO_LARGE: u32 = 10122;
    pub const IDLE_TOO_LONG: u32 = 10153;
    /// A cluster's mismatch, while another write is in flight.
    pub const WRONG_SEQUENCE_IN_FLIGHT: u32 = 10164;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("{0}")]
    Unreachable(String),
    /// The request may or may not have taken effect, and still may.
    #[error("the broker did not answer within {0:.0?}")]
    TimedOut(Duration),
    /// Also the usual answer during a failover.
    #[error("nothing answers on {0}; JetStream may be off or electing, or the stream is missing")]
    NoResponders(String),
    #[error("the broker denies a permission ({0}); grant it to this user")]
    Denied(String),
    #[error("the broker answered: {description} (code {code})")]
    Api { code: u32, description: String },
    /// Trying again cannot help.
    #[error("{0}")]
    Unusable(String),
}

impl BrokerError {
    pub fn disconnected() -> Self {
        Self::Unreachable("the connection to the broker is down".into())
    }

    pub fn code(&self) -> Option<u32> {
        match self {
            Self::Api { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Adds the operator's next step to an answer of the broker, and keeps its code.
    pub(super) fn with_step(self, step: &str) -> Self {
        match self {
            Self::Api { code, description } => {
                Self::Api { code, description: format!("{description}; {step}") }
            }
            other => other,
        }
    }

    /// A compare-and-set did not match.
    pub fn is_mismatch(&self) -> bool {
        matches!(self.code(), Some(code::WRONG_SEQUENCE | code::WRONG_SEQUENCE_IN_FLIGHT))
    }

    /// The stream, the account or the server has no room.
    pub fn is_full(&self) -> bool {
        matches!(self.code(), Some(code::STREAM_FULL | code::ACCOUNT_FULL | code::SERVER_FULL))
    }

    /// For the creation of a consumer: the stream, the account or the cluster may have no more.
    pub(super) fn is_consumer_limit(&self) -> bool {
        matches!(self.code(), Some(code::TOO_MANY_CONSUMERS | code::SERVER_FULL))
    }

    /// Whether a deleted stream would explain it, so that
    /// [`Broker::create_deleted`](super::Broker::create_deleted) may help.
    pub fn may_lack_stream(&self) -> bool {
        matches!(self, Self::NoResponders(_)) || self.code() == Some(code::STREAM_NOT_FOUND)
    }

    /// Whether retrying is useless until an operator acts.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Unusable(_))
    }
}
