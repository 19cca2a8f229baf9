//! Lineage: which actions led to an event.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Text, text};
use crate::limits::NAME_BYTES;

/// Written as `ROOT/route/route`, oldest route first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// Names the event with which the lineage began.
    pub root: u64,
    /// Its length is the depth.
    pub path: Vec<Text>,
}

impl Cause {
    /// The highest `loop.depth` that a config may set.
    pub const MAX_DEPTH: usize = 100;
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.root)?;
        self.path.iter().try_for_each(|route| write!(f, "/{route}"))
    }
}

impl FromStr for Cause {
    type Err = String;

    fn from_str(value: &str) -> Result<Self, String> {
        let mut parts = value.split('/');
        let root = parts.next().and_then(|root| u64::from_str_radix(root, 16).ok());
        let path: Vec<Text> = parts.take(Self::MAX_DEPTH + 1).map(Text::from).collect();
        // A group's routes are a name and a suffix.
        let fits = path.iter().all(|route| route.len() <= 2 * NAME_BYTES);
        match root {
            Some(root) if fits && !path.is_empty() => Ok(Self { root, path }),
            _ => Err(format!(
                "the Keylane-Cause header {:?} is not one that an action was given; \
                 pass KEYLANE_CAUSE on unchanged, or leave the header out",
                text::head(value, 80)
            )),
        }
    }
}
