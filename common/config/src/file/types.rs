//! The types that keys are declared with.
//!
//! Each type ties a [`Kind`], by which the file is checked and the schema is written, to the Rust
//! value that the code gets. So the two cannot disagree. All bounds include both ends.

use std::{marker::PhantomData, time};

use super::{
    entry::Entry,
    kind::Kind,
    node::{Node, Parsed},
};
use crate::{resolved, secret};

pub(super) trait KeyType {
    type Value;
    const KIND: Kind;
    const REQUIRED: bool = false;

    /// Returns `None` if the value is wrong, or is of the other type of an [`Either`].
    fn value(node: &Node) -> Option<Self::Value>;

    fn entry(node: &Node) -> Entry<Self::Value> {
        Entry::given(node, Self::value(node))
    }
}

/// A key that its table must have.
pub(super) struct Required<T>(PhantomData<T>);

impl<T: KeyType> KeyType for Required<T> {
    type Value = T::Value;
    const KIND: Kind = T::KIND;
    const REQUIRED: bool = true;

    fn value(node: &Node) -> Option<T::Value> {
        T::value(node)
    }
}

pub(super) struct Bool;

impl KeyType for Bool {
    type Value = bool;
    const KIND: Kind = Kind::Bool;

    fn value(node: &Node) -> Option<bool> {
        if let Parsed::Bool(flag) = node.value { Some(flag) } else { None }
    }
}

pub(super) struct Count<const MIN: u32, const MAX: u32>;

impl<const MIN: u32, const MAX: u32> KeyType for Count<MIN, MAX> {
    type Value = u32;
    const KIND: Kind = Kind::Count(MIN, MAX);

    fn value(node: &Node) -> Option<u32> {
        if let Parsed::Number(number) = node.value { number.try_into().ok() } else { None }
    }
}

/// A number of bytes.
pub(super) struct Size<const MIN: u64, const MAX: u64>;

impl<const MIN: u64, const MAX: u64> KeyType for Size<MIN, MAX> {
    type Value = u64;
    const KIND: Kind = Kind::Size(MIN, MAX);

    fn value(node: &Node) -> Option<u64> {
        if let Parsed::Number(number) = node.value { Some(number) } else { None }
    }
}

pub(super) const SECOND: u64 = 1000;
pub(super) const HOUR: u64 = 3600 * SECOND;
const DECADE: u64 = 3650 * 24 * HOUR;

/// Its bounds are in milliseconds.
pub(super) struct Duration<const MIN: u64 = 1, const MAX: u64 = DECADE>;

impl<const MIN: u64, const MAX: u64> KeyType for Duration<MIN, MAX> {
    type Value = time::Duration;
    const KIND: Kind =
        Kind::Duration(time::Duration::from_millis(MIN), time::Duration::from_millis(MAX));

    fn value(node: &Node) -> Option<time::Duration> {
        if let Parsed::Duration(duration) = node.value { Some(duration) } else { None }
    }
}

/// Text that is not empty.
pub(super) struct Text;

impl KeyType for Text {
    type Value = String;
    const KIND: Kind = Kind::Text;

    fn value(node: &Node) -> Option<String> {
        if let Parsed::Text(text) = &node.value { Some(text.clone()) } else { None }
    }
}

/// Any text, or a whole number or boolean that stands for its text.
pub(super) struct Scalar;

impl KeyType for Scalar {
    type Value = String;
    const KIND: Kind = Kind::Scalar;

    fn value(node: &Node) -> Option<String> {
        Text::value(node)
    }
}

/// Text that no error may show, `{ env = "NAME" }` or `{ file = "PATH" }`.
pub(super) struct Secret;

impl KeyType for Secret {
    type Value = secret::Secret;
    const KIND: Kind = Kind::Secret;

    fn value(node: &Node) -> Option<secret::Secret> {
        if let Parsed::Secret(secret) = &node.value { Some(secret.clone()) } else { None }
    }
}

/// A template, which no error may show, or else a secret's `env` or `file`.
pub(super) struct TemplateOrSecret;

impl KeyType for TemplateOrSecret {
    type Value = resolved::Value;
    const KIND: Kind = Kind::TemplateOrSecret;

    fn value(node: &Node) -> Option<resolved::Value> {
        let template = Text::value(node).map(resolved::Value::Template);
        template.or_else(|| Secret::value(node).map(resolved::Value::Secret))
    }
}

/// A list that is not empty.
pub(super) struct List<T>(PhantomData<T>);

impl<T: KeyType> KeyType for List<T> {
    type Value = Vec<Entry<T::Value>>;
    const KIND: Kind = Kind::List(&T::KIND);

    fn value(node: &Node) -> Option<Self::Value> {
        let Parsed::List(nodes) = &node.value else { return None };
        Some(nodes.iter().map(T::entry).collect())
    }
}

/// A list, or a single value that stands for a list of one.
pub(super) struct OneOrMany<T>(PhantomData<T>);

impl<T: KeyType> KeyType for OneOrMany<T> {
    type Value = Vec<Entry<T::Value>>;
    const KIND: Kind = Kind::Either(&T::KIND, &List::<T>::KIND);

    fn value(node: &Node) -> Option<Self::Value> {
        List::<T>::value(node).or_else(|| Some(vec![Entry::given(node, Some(T::value(node)?))]))
    }
}

/// A table whose names the user picks.
pub(super) struct Map<T>(PhantomData<T>);

impl<T: KeyType> KeyType for Map<T> {
    type Value = Vec<Entry<T::Value>>;
    const KIND: Kind = Kind::Map(&T::KIND);

    fn value(node: &Node) -> Option<Self::Value> {
        let Parsed::Table(nodes) = &node.value else { return None };
        Some(nodes.iter().map(T::entry).collect())
    }
}

/// One of two types, which must take different TOML types.
pub(super) enum Either<A, B> {
    Left(A),
    Right(B),
}

impl<A: KeyType, B: KeyType> KeyType for Either<A, B> {
    type Value = Either<A::Value, B::Value>;
    const KIND: Kind = Kind::Either(&A::KIND, &B::KIND);

    fn value(node: &Node) -> Option<Self::Value> {
        A::value(node).map(Either::Left).or_else(|| B::value(node).map(Either::Right))
    }
}
