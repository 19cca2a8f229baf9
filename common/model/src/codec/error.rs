//! Why stored bytes cannot be read.

use bincode::error::DecodeError;
use serde::de;

/// Starts the message of an error from [`unknown`]. Serde lets a type's own error carry only text.
const UNKNOWN: &str = "unknown ";
/// Serde's own words for an enum variant past the last one. A test fails if they change.
const UNKNOWN_VARIANT: &str = "expected variant index";

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    /// The caller must neither skip nor ack the message.
    #[error("a newer keylane wrote it ({0}); upgrade keylane (nothing was changed)")]
    Newer(String),
    #[error("it is damaged, or was not written by keylane ({0})")]
    Damaged(String),
}

impl CodecError {
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<DecodeError> for CodecError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::OtherString(text) if text.starts_with(UNKNOWN) => Self::Newer(text),
            DecodeError::OtherString(text) if text.contains(UNKNOWN_VARIANT) => {
                Self::Newer(format!("{UNKNOWN}variant"))
            }
            other => Self::damaged(other),
        }
    }
}

/// The error for a part that only a newer version knows.
pub fn unknown<E: de::Error>(part: impl std::fmt::Display) -> E {
    E::custom(format_args!("{UNKNOWN}{part}"))
}

/// Accepts the formats from 1 to `newest`.
pub fn check_format(format: u8, newest: u8) -> Result<u8, CodecError> {
    // A tab or any later byte may begin somebody's text, so no format has such a number.
    if format == 0 || format >= b'\t' {
        Err(CodecError::damaged("no format version"))
    } else if format > newest {
        Err(CodecError::Newer(format!("format {format}, and this one reads up to {newest}")))
    } else {
        Ok(format)
    }
}
