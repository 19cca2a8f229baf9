//! A value stored as JSON text inside a binary message: `#[serde(with = "codec::json")]`.

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser,
};
use serde_json::Value;

use super::error::unknown;

pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&serde_json::to_string(value).map_err(ser::Error::custom)?)
}

/// Refuses, as written by a newer version, any field or name that `T` would drop.
pub fn deserialize<'de, T: Serialize + DeserializeOwned, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    let value: T = serde_json::from_str(&text).map_err(|error| match error.is_data() {
        true => unknown(format_args!("value: {error}")),
        false => de::Error::custom(error),
    })?;
    if serde_json::to_string(&value).is_ok_and(|kept| kept == text) {
        return Ok(value);
    }
    let stored = serde_json::from_str(&text).map_err(de::Error::custom)?;
    let kept = serde_json::to_value(&value).map_err(de::Error::custom)?;
    match dropped_field(&stored, &kept) {
        Some(name) => Err(unknown(format_args!("field `{name}`"))),
        None => Ok(value),
    }
}

fn dropped_field<'a>(stored: &'a Value, kept: &Value) -> Option<&'a str> {
    match stored {
        Value::Object(fields) => fields.iter().find_map(|(name, field)| match kept.get(name) {
            Some(kept) => dropped_field(field, kept),
            None => Some(name.as_str()),
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| dropped_field(item, &kept[index]))
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => None,
    }
}

/// Makes a field of a [`stored_record!`](crate::stored_record) one that is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound = "T: Serialize + DeserializeOwned")]
pub struct Json<T>(#[serde(with = "self")] pub T);

impl<T> std::ops::Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
