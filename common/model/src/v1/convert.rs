//! Rules and commands keep their fields' names in every format, so JSON converts them. A new rule
//! or option then needs no code here.

use serde::{Serialize, de::DeserializeOwned};

fn convert<To: DeserializeOwned>(from: &impl Serialize) -> serde_json::Result<To> {
    serde_json::from_value(serde_json::to_value(from)?)
}

pub fn upgrade<New: DeserializeOwned>(old: &impl Serialize) -> New {
    convert(old).expect("each later format has all that format 1 has")
}

/// `None` if format 1 cannot hold all of it.
pub fn downgrade<Old, New>(new: &New) -> Option<Old>
where
    Old: Serialize + DeserializeOwned,
    New: Serialize + DeserializeOwned + PartialEq,
{
    convert(new).ok().filter(|old| upgrade::<New>(old) == *new)
}
