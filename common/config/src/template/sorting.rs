//! The filters that order their items.
//!
//! minijinja's own would order a number that keeps the sender's digits as text, after all others.

use std::{cmp::Ordering, sync::Arc};

use minijinja::{
    Environment, Error, State, Value,
    value::{Enumerator, Kwargs, Object, ObjectRepr, Tuple, ValueKind},
};

use super::{
    costs::follow,
    runtime::{note_steps, refuse},
};
use crate::{
    body::{Digits, is_number},
    budget::charge,
};

pub(super) fn register(engine: &mut Environment) {
    for (name, wanted) in [("min", Ordering::Less), ("max", Ordering::Greater)] {
        engine.add_filter(name, move |state: &State, items: &Value, keywords: Kwargs| {
            extreme(state, items, &keywords, wanted)
        });
    }
    engine.add_filter("sort", sort);
    engine.add_filter("dictsort", dictsort);
    engine.add_filter("unique", unique);
    engine.add_filter("groupby", groupby);
}

/// minijinja's order of all values, but with numbers by their value at any depth.
pub(super) fn compare(left: &Value, right: &Value) -> Ordering {
    use ValueKind::{Iterable, Map, Seq};
    match (left.kind(), right.kind()) {
        _ if is_number(left) && is_number(right) => Digits::compare(left, right),
        (Seq | Iterable, Seq | Iterable) | (Map, Map) => {
            let mut others = parts(right);
            for one in parts(left) {
                charge(1);
                match others.next().map_or(Ordering::Greater, |other| compare(&one, &other)) {
                    Ordering::Equal => {}
                    order => return order,
                }
            }
            others.next().map_or(Ordering::Equal, |_| Ordering::Less)
        }
        _ => Digits::rounded(left).cmp(&Digits::rounded(right)),
    }
}

/// A list's items, or an object's names and values by turns.
fn parts(value: &Value) -> impl Iterator<Item = Value> {
    let is_map = value.kind() == ValueKind::Map;
    let pairs = value.as_object().and_then(|object| object.try_iter_pairs()).into_iter().flatten();
    pairs.flat_map(move |(name, own)| is_map.then_some(name).into_iter().chain([own]))
}

/// An item, and what it is ordered by.
struct Keyed {
    key: Value,
    item: Value,
}

fn keyed(state: &State, items: &Value, key: impl Fn(&Value) -> Value) -> Result<Vec<Keyed>, Error> {
    let with_key = |item: Result<Value, Error>| {
        note_steps(state);
        state.consume_fuel(1)?;
        item.map(|item| Keyed { key: key(&item), item })
    };
    items.try_iter()?.checked().map(with_key).collect()
}

/// The sort is stable, also in reverse.
fn sort_by_key<T>(
    state: &State,
    items: &mut [T],
    key: fn(&T) -> &Value,
    reverse: bool,
) -> Result<(), Error> {
    state.consume_fuel(items.len() as u64 * u64::from(items.len().max(1).ilog2() + 1))?;
    note_steps(state);
    items.sort_by(|a, b| if reverse { compare(key(b), key(a)) } else { compare(key(a), key(b)) });
    Ok(())
}

fn flag(keywords: &Kwargs, name: &str) -> Result<bool, Error> {
    keywords.get::<Option<bool>>(name).map(Option::unwrap_or_default)
}

/// Returns the function that puts text in lower case, unless `case_sensitive` is set.
fn folding(
    keywords: &Kwargs,
    lower: fn(&str) -> String,
) -> Result<impl Fn(Value) -> Value + use<>, Error> {
    let keeps_case = flag(keywords, "case_sensitive")?;
    Ok(move |key: Value| match key.as_str() {
        Some(text) if !keeps_case => lower(text).into(),
        _ => key,
    })
}

fn at(item: &Value, attribute: Option<&str>) -> Value {
    attribute.map_or_else(|| item.clone(), |path| follow(item, path))
}

fn extreme(
    state: &State,
    items: &Value,
    keywords: &Kwargs,
    wanted: Ordering,
) -> Result<Value, Error> {
    let fold = folding(keywords, str::to_ascii_lowercase)?;
    let attribute = keywords.get("attribute")?;
    keywords.assert_all_used()?;
    let all = keyed(state, items, |item| fold(at(item, attribute)))?.into_iter();
    let best =
        all.reduce(|best, next| if compare(&next.key, &best.key) == wanted { next } else { best });
    Ok(best.map(|best| Digits::shortest(&best.item)).unwrap_or_default())
}

fn sort(state: &State, items: &Value, keywords: Kwargs) -> Result<Value, Error> {
    let (fold, reverse) =
        (folding(&keywords, str::to_ascii_lowercase)?, flag(&keywords, "reverse")?);
    let attribute = keywords.get::<Option<&str>>("attribute")?.unwrap_or_default();
    keywords.assert_all_used()?;
    let paths = Vec::from_iter(attribute.split(',').filter(|path| !path.trim().is_empty()));
    let mut all = keyed(state, items, |item| match paths[..] {
        [] | [_] => fold(at(item, paths.first().copied())),
        _ => paths.iter().map(|path| fold(follow(item, path))).collect(),
    })?;
    sort_by_key(state, &mut all, |own| &own.key, reverse)?;
    Ok(all.iter().map(|own| Digits::shortest(&own.item)).collect())
}

fn dictsort(state: &State, object: &Value, keywords: Kwargs) -> Result<Value, Error> {
    if object.kind() != ValueKind::Map {
        return Err(refuse(format!("`dictsort` takes an object, not a {}", object.kind())));
    }
    let (fold, reverse) =
        (folding(&keywords, str::to_ascii_lowercase)?, flag(&keywords, "reverse")?);
    let by_value = keywords.get::<Option<&str>>("by")? == Some("value");
    keywords.assert_all_used()?;
    let value = |name: &Value| object.get_item(name).unwrap_or_else(Value::from);
    let mut all =
        keyed(state, object, |name| fold(if by_value { value(name) } else { name.clone() }))?;
    sort_by_key(state, &mut all, |own| &own.key, reverse)?;
    let pair = |Keyed { item: name, .. }| Value::from(Tuple::from([name.clone(), value(&name)]));
    Ok(all.into_iter().map(pair).collect())
}

fn unique(state: &State, items: &Value, keywords: Kwargs) -> Result<Value, Error> {
    let (fold, attribute) = (folding(&keywords, str::to_lowercase)?, keywords.get("attribute")?);
    keywords.assert_all_used()?;
    let all = keyed(state, items, |item| fold(at(item, attribute)))?;
    let mut all = Vec::from_iter(all.into_iter().enumerate());
    sort_by_key(state, &mut all, |(_, own)| &own.key, false)?;
    all.dedup_by(|(_, later), (_, first)| compare(&later.key, &first.key).is_eq());
    all.sort_unstable_by_key(|(position, _)| *position);
    Ok(all.into_iter().map(|(_, own)| own.item).collect())
}

fn groupby(
    state: &State,
    items: &Value,
    attribute: Option<&str>,
    keywords: Kwargs,
) -> Result<Value, Error> {
    let path = attribute.map_or_else(|| keywords.get("attribute"), Ok)?;
    let fold = folding(&keywords, str::to_ascii_lowercase)?;
    let default = keywords.get::<Option<Value>>("default")?.unwrap_or_default();
    keywords.assert_all_used()?;
    let grouper = |item: &Value| match follow(item, path) {
        missing if missing.is_undefined() => default.clone(),
        found => found,
    };
    let mut all = keyed(state, items, |item| fold(grouper(item)))?;
    sort_by_key(state, &mut all, |own| &own.key, false)?;
    let group = |members: &[Keyed]| {
        let list = members.iter().map(|own| own.item.clone()).collect();
        Value::from_object(Group { grouper: grouper(&members[0].item), list })
    };
    Ok(all.chunk_by(|a, b| compare(&a.key, &b.key).is_eq()).map(group).collect())
}

/// One result of `groupby`: a pair whose parts also have names.
#[derive(Debug)]
struct Group {
    grouper: Value,
    list: Value,
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match (key.as_usize(), key.as_str()) {
            (Some(0), _) | (_, Some("grouper")) => Some(self.grouper.clone()),
            (Some(1), _) | (_, Some("list")) => Some(self.list.clone()),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}
