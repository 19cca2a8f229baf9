//! Who gave a control, and why.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Text, text};

/// The longest name and reason that are kept.
pub const WHO_BYTES: usize = 128;
pub const REASON_BYTES: usize = 500;

/// Who gave a control, and why.
// This is public JSON, and also stored by position, so it cannot gain fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Author {
    pub who: Text,
    /// Nobody has checked the name.
    pub claimed: bool,
    pub reason: Option<Text>,
}

impl Author {
    /// Release 0.1 does not say who gave a control.
    pub fn unknown() -> Self {
        Self { who: "unknown".into(), claimed: true, reason: None }
    }

    /// With its texts cut to what is kept.
    pub fn bounded(self) -> Self {
        Self {
            who: text::head(&self.who, WHO_BYTES).into(),
            reason: self.reason.map(|reason| text::head(&reason, REASON_BYTES).into()),
            ..self
        }
    }

    /// Such as `ann@laptop (claimed)`.
    pub fn name(&self) -> String {
        format!("{}{}", self.who, if self.claimed { " (claimed)" } else { "" })
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason:?}"))
    }
}
