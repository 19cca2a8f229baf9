//! Describes keys as data, for the reader and the schema. `types` explains each kind.

use std::time::Duration;

pub(super) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    /// The description that editors show.
    pub doc: &'static str,
}

/// A table's keys come in several lists, so that tables can share some of them.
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
    Text,
    Scalar,
    Choice(&'static [&'static str]),
    Secret,
    TemplateOrSecret,
    List(&'static Kind),
    Map(&'static Kind),
    Table(Keys),
    Either(&'static Kind, &'static Kind),
}

impl Kind {
    /// Whether its text may be a secret.
    pub fn is_secret(&self) -> bool {
        match self {
            Self::Secret | Self::TemplateOrSecret => true,
            Self::List(inner) | Self::Map(inner) | Self::Either(inner, _) => inner.is_secret(),
            _ => false,
        }
    }

    /// Whether its text may be shown. Text in place of a table may be the secret that belongs in it.
    pub fn is_public(&self) -> bool {
        match self {
            Self::Secret | Self::TemplateOrSecret | Self::Map(_) | Self::Table(_) => false,
            Self::List(inner) | Self::Either(inner, _) => inner.is_public(),
            _ => true,
        }
    }

    /// Completes "must be …".
    pub fn describe(&self) -> String {
        const REFERENCE: &str = r#"{ env = "NAME" } or { file = "PATH" }"#;
        match self {
            Self::Bool => "true or false".into(),
            Self::Count(..) => "a whole number".into(),
            Self::Duration(..) => r#"a duration such as "30s", "5m" or "7d""#.into(),
            Self::Size(..) => r#"a size such as "512KiB" or "1GiB""#.into(),
            Self::Text | Self::Scalar => "text in quotes".into(),
            Self::Choice(words) => {
                words.iter().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(" or ")
            }
            Self::Secret | Self::TemplateOrSecret => format!("text in quotes, {REFERENCE}"),
            Self::List(_) => "a list in brackets".into(),
            Self::Map(_) => "a table of names".into(),
            Self::Table(_) => "a table".into(),
            Self::Either(one, other) => format!("{}, or {}", one.describe(), other.describe()),
        }
    }
}
