//! What a key's value may be.

use std::time::Duration;

pub(super) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    /// What an editor shows.
    pub doc: &'static str,
}

/// Several lists, so that tables can share some.
pub(super) type Keys = &'static [&'static [Key]];

pub(super) fn each(keys: Keys) -> impl Iterator<Item = &'static Key> {
    keys.iter().copied().flatten()
}

/// Bounds include both ends.
pub(super) enum Kind {
    Bool,
    Count(u32, u32),
    Duration(Duration, Duration),
    Size(u64, u64),
    /// Not empty.
    Text,
    /// Like `Text`, but it may be empty, and a whole number or a boolean stands for its text.
    Template,
    Choice(&'static [&'static str]),
    Secret,
    /// A template that may hold a secret, or a secret.
    Value,
    /// Not empty.
    List(&'static Kind),
    /// Under names that the user picks.
    Map(&'static Kind),
    Table(Keys),
    /// The two take different TOML types.
    Either(&'static Kind, &'static Kind),
}

impl Kind {
    /// Completes "must be …".
    pub fn describe(&self) -> String {
        const REFERENCE: &str = r#"{ env = "NAME" } or { file = "PATH" }"#;
        match self {
            Self::Bool => "true or false".into(),
            Self::Count(..) => "a whole number".into(),
            Self::Duration(..) => r#"a duration such as "30s", "5m" or "7d""#.into(),
            Self::Size(..) => r#"a size such as "512KiB" or "1GiB""#.into(),
            Self::Text | Self::Template => "text in quotes".into(),
            Self::Choice(words) => {
                words.iter().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(" or ")
            }
            Self::Secret | Self::Value => format!("text in quotes, {REFERENCE}"),
            Self::List(_) => "a list in brackets".into(),
            Self::Map(_) => "a table of names".into(),
            Self::Table(_) => "a table".into(),
            Self::Either(one, other) => format!("{}, or {}", one.describe(), other.describe()),
        }
    }
}
