//! The macros that declare the config's tables and choices.
//!
//! A table becomes a struct with one [`Entry`] for each key. So a wrong name or type does not
//! compile, and the compiler warns of a key that nothing reads.

use super::{
    entry::{Entry, Location},
    kind::Key,
    node::Node,
    types::KeyType,
};

/// A list of keys, which is either a whole table or a part that several tables share.
pub(super) trait KeySet {
    const KEYS: &[Key];

    fn from_nodes(nodes: &[Node]) -> Self;
}

/// One part of a table that is made of several.
pub(super) struct Section<T> {
    keys: T,
    /// The keys of this part that the file gives, for refusing all of them at once.
    pub given: Vec<Location>,
}

impl<T: KeySet> Section<T> {
    pub fn from_nodes(nodes: &[Node]) -> Self {
        let given = T::KEYS.iter().filter_map(|key| find(nodes, key.name)).map(Location::of);
        Self { keys: T::from_nodes(nodes), given: given.collect() }
    }
}

impl<T> std::ops::Deref for Section<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.keys
    }
}

fn find<'a>(nodes: &'a [Node], name: &str) -> Option<&'a Node> {
    nodes.iter().find(|node| node.name == name)
}

pub(super) fn entry<T: KeyType>(nodes: &[Node], field: &str) -> Entry<T::Value> {
    let name = key_name(field);
    find(nodes, name).map_or_else(|| Entry::left_out(name), T::entry)
}

pub(super) const fn key<T: KeyType>(field: &'static str, doc: &'static str) -> Key {
    Key { name: key_name(field), kind: T::KIND, required: T::REQUIRED, doc: doc.trim_ascii() }
}

/// A key that is a Rust keyword is declared as a raw identifier, such as `r#loop`.
const fn key_name(field: &str) -> &str {
    if let [b'r', b'#', ..] = field.as_bytes() { field.split_at(2).1 } else { field }
}

/// Declares tables. Each field is a key, its type is a [`KeyType`], and its doc comment is the
/// key's description in the schema.
macro_rules! tables {
    ($(
        $(#[$meta:meta])*
        struct $table:ident { $($(#[doc = $doc:literal])+ $field:ident: $type:ty,)+ }
    )+) => {$(
        $(#[$meta])*
        pub(in crate::file) struct $table {
            $(pub $field: crate::file::entry::Entry<<$type as crate::file::types::KeyType>::Value>,)+
        }

        impl crate::file::table::KeySet for $table {
            const KEYS: &[crate::file::kind::Key] =
                &[$(crate::file::table::key::<$type>(stringify!($field), concat!($($doc),+))),+];

            fn from_nodes(nodes: &[crate::file::node::Node]) -> Self {
                Self { $($field: crate::file::table::entry::<$type>(nodes, stringify!($field)),)+ }
            }
        }

        crate::file::table::table_type!($table, [$table], |nodes| {
            crate::file::table::KeySet::from_nodes(nodes)
        });
    )+};
}

/// Declares a table whose keys are those of several others, side by side.
macro_rules! joined_table {
    ($(#[$meta:meta])* struct $table:ident { $($field:ident: $part:ty,)+ }) => {
        $(#[$meta])*
        pub(in crate::file) struct $table {
            $(pub $field: crate::file::table::Section<$part>,)+
        }

        crate::file::table::table_type!($table, [$($part),+], |nodes| {
            Self { $($field: crate::file::table::Section::from_nodes(nodes),)+ }
        });
    };
}

/// Lets a table be the type of a key.
macro_rules! table_type {
    ($table:ty, [$($part:ty),+], |$nodes:ident| $build:block) => {
        impl crate::file::types::KeyType for $table {
            type Value = Self;
            const KIND: crate::file::kind::Kind =
                crate::file::kind::Kind::Table(&[$(<$part as crate::file::table::KeySet>::KEYS),+]);

            fn value(node: &crate::file::node::Node) -> Option<Self> {
                let crate::file::node::Parsed::Table($nodes) = &node.value else { return None };
                Some($build)
            }
        }
    };
}

/// Declares enums for keys that take one of a few words.
macro_rules! choices {
    ($(enum $choice:ident { $($variant:ident = $word:literal),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, PartialEq)]
        pub(in crate::file) enum $choice {
            $($variant,)+
        }

        impl std::fmt::Display for $choice {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl crate::file::types::KeyType for $choice {
            type Value = Self;
            const KIND: crate::file::kind::Kind = crate::file::kind::Kind::Choice(&[$($word),+]);

            fn value(node: &crate::file::node::Node) -> Option<Self> {
                match &node.value {
                    $(crate::file::node::Parsed::Text(word) if word == $word => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    )+};
}

pub(super) use choices;
pub(super) use joined_table;
pub(super) use table_type;
pub(super) use tables;
