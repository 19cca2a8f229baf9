//! The body of an event.

use keylane_model::DEFAULT_POOL;
use serde::{Deserialize, Serialize};

pub const BAD_POOL: &str = "not a pool";

/// Its defaults are those of the config's templates.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Payload {
    /// No two events have the same, so that an action can tell whose body it has.
    pub serial: u64,
    pub parts: Vec<u32>,
    pub skip: bool,
    pub version: u32,
    pub value: u32,
    pub by: u32,
    pub delay: u32,
    pub pool: String,
    pub scale: f64,
    /// An outcome has a `tenant` too, which is text.
    #[serde(rename = "owner")]
    pub tenant: u32,
    pub weight: u32,
    pub priority: i64,
    /// Its value under the limit that has `per`.
    pub account: u32,
    /// How many milliseconds its action takes, if that is not left to chance.
    pub lasts: Option<u64>,
    /// Its action sends two more like it.
    pub echo: bool,
}

impl Default for Payload {
    fn default() -> Self {
        let (serial, skip, version, value, by, delay, scale, echo) = Default::default();
        let (tenant, priority, account, lasts) = Default::default();
        let (parts, pool, weight) = (vec![0], DEFAULT_POOL.into(), 1);
        Self {
            serial,
            parts,
            skip,
            version,
            value,
            by,
            delay,
            pool,
            scale,
            tenant,
            weight,
            priority,
            account,
            lasts,
            echo,
        }
    }
}

impl Payload {
    /// JSON, with this many more bytes in a field that nothing reads.
    pub fn encode(&self, padding: usize) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("plain data");
        [&json[..json.len() - 1], br#","padding":""#, &vec![b'.'; padding], br#""}"#].concat()
    }
}
