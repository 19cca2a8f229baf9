//! Keeps what a template stores in a namespace from nesting without end.
//!
//! A namespace is the only way to carry a value from one round of a loop to the next. With it, a
//! long array in a body could wrap a value a million times, and printing or freeing that value
//! would overflow the stack.

use minijinja::{
    Error, Value,
    value::{Tuple, ValueKind},
};

use super::runtime::refuse;
use crate::{
    body::{DEPTH, Fields, json_text},
    budget::charge,
};

/// A copy of the value that is made of plain lists and objects. A lazy list, such as a slice, would
/// hide how deep it is, and a namespace could come to hold itself.
pub(super) fn stored(value: &Value) -> Result<Value, Error> {
    copy(value, DEPTH)
}

fn copy(value: &Value, depth: usize) -> Result<Value, Error> {
    charge(1);
    let from_event = json_text(value).is_some() || value.downcast_object_ref::<Fields>().is_some();
    let kind = value.kind();
    if from_event || !matches!(kind, ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) {
        return Ok(value.clone());
    }
    let Some(depth) = depth.checked_sub(1) else {
        return Err(refuse(format!("a value is nested deeper than {DEPTH} levels")));
    };
    if kind == ValueKind::Map {
        let pair = |name| Ok((copy(&name, depth)?, copy(&value.get_item(&name)?, depth)?));
        return Ok(Value::from_pairs(
            value.try_iter()?.map(pair).collect::<Result<Vec<_>, Error>>()?,
        ));
    }
    let items: Vec<_> =
        value.try_iter()?.map(|item| copy(&item, depth)).collect::<Result<_, _>>()?;
    // One of `groupby`'s groups is a list with named fields, which a copy would lose.
    if !value.get_attr("grouper")?.is_undefined() {
        return Ok(value.clone());
    }
    Ok(if value.is_tuple() { Tuple::from(items).into() } else { items.into() })
}
