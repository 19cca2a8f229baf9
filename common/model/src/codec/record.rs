//! Stored structs that can gain fields.

use serde::{Deserialize, de};

pub use super::error::unknown;

/// Implements serde for a struct that can gain optional fields without a new format.
///
/// ```
/// #[derive(Default)]
/// struct Lane {
///     events: Vec<u64>,
///     shared: bool,
///     count: usize,
/// }
///
/// keylane_model::stored_record!(Lane { events } optional { 1: shared } derived { count });
/// ```
///
/// The first fields are stored by position, and that list never changes. Each `optional` field that
/// is not at its default follows behind its tag, and a zero ends the record. A new field takes the
/// next tag, and no tag is ever used again. `derived` fields are not stored: they are read as their
/// default, for the owner to rebuild.
#[macro_export]
macro_rules! stored_record {
    (
        $name:ident { $($field:ident),* $(,)? }
        $(optional { $($tag:literal: $part:ident),* $(,)? })?
        $(derived { $($derived:ident),* $(,)? })?
    ) => {
        impl ::serde::Serialize for $name {
            fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use ::serde::ser::SerializeTuple;
                // Bincode does not write a tuple's length.
                let mut out = serializer.serialize_tuple(usize::MAX)?;
                $(out.serialize_element(&self.$field)?;)*
                $($(if !$crate::codec::is_default(&self.$part) {
                    out.serialize_element::<u8>(&$tag)?;
                    out.serialize_element(&self.$part)?;
                })*)?
                out.serialize_element(&0u8)?;
                out.end()
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $name {
            fn deserialize<D: ::serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                use $crate::codec::record::{next, unknown};
                struct Fields;
                impl<'de> ::serde::de::Visitor<'de> for Fields {
                    type Value = $name;

                    fn expecting(&self, f: &mut ::std::fmt::Formatter) -> ::std::fmt::Result {
                        f.write_str(stringify!($name))
                    }

                    #[allow(unused_mut, clippy::never_loop, reason = "not all have optional fields")]
                    fn visit_seq<A: ::serde::de::SeqAccess<'de>>(
                        self,
                        mut fields: A,
                    ) -> Result<$name, A::Error> {
                        let mut record = $name {
                            $($field: next(&mut fields)?,)*
                            $($($part: Default::default(),)*)?
                            $($($derived: Default::default(),)*)?
                        };
                        loop {
                            match next::<u8, A>(&mut fields)? {
                                0 => return Ok(record),
                                $($($tag => record.$part = next(&mut fields)?,)*)?
                                tag => {
                                    let name = stringify!($name);
                                    return Err(unknown(format_args!("field {tag} of a {name}")));
                                }
                            }
                        }
                    }
                }
                input.deserialize_tuple(usize::MAX, Fields)
            }
        }
    };
}

pub fn next<'de, T: Deserialize<'de>, A: de::SeqAccess<'de>>(
    fields: &mut A,
) -> Result<T, A::Error> {
    fields.next_element()?.ok_or_else(|| de::Error::custom("a record ends early"))
}

/// Whether a field can be left out of what is stored.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
