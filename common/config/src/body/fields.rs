//! Named values in the sender's order.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use minijinja::{
    Error, ErrorKind, Value,
    value::{Enumerator, Object},
};

use crate::budget::charge;

/// Up to this many fields, looking at each is faster than hashing.
const FEW: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Fields {
    entries: Vec<(Value, Value)>,
    /// Each name's index in `entries`. It is filled only once there are more than [`FEW`].
    indexes: HashMap<Box<str>, usize>,
}

impl Fields {
    /// Collects the pairs of a form or query. The values of a repeated name become a list.
    pub fn gather(pairs: impl IntoIterator<Item = (String, Value)>) -> Self {
        let mut fields = Self::default();
        let mut lists: HashMap<usize, Vec<Value>> = HashMap::new();
        for (name, value) in pairs {
            match fields.index(&name).map(|index| lists.entry(index)) {
                None => fields.set(&name, value),
                Some(Entry::Occupied(mut list)) => list.get_mut().push(value),
                Some(Entry::Vacant(list)) => {
                    let first = fields.entries[*list.key()].1.clone();
                    list.insert(vec![first, value]);
                }
            }
        }
        for (index, list) in lists {
            fields.entries[index].1 = list.into();
        }
        fields
    }

    pub fn set(&mut self, name: &str, value: Value) {
        if let Some(index) = self.index(name) {
            self.entries[index].1 = value;
            return;
        }
        self.entries.push((name.into(), value));
        if self.entries.len() > FEW {
            for (index, (name, _)) in self.entries.iter().enumerate().skip(self.indexes.len()) {
                self.indexes.insert(name.as_str().unwrap_or_default().into(), index);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        charge(1 + name.len() as u64 / 64);
        self.index(name).map(|index| handed_out(&self.entries[index].1))
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn name(&self, index: usize) -> Option<Value> {
        self.entries.get(index).map(|(name, _)| name.clone())
    }

    fn index(&self, name: &str) -> Option<usize> {
        if self.entries.len() > FEW {
            self.indexes.get(name).copied()
        } else {
            self.entries.iter().position(|(own, _)| own.as_str() == Some(name))
        }
    }
}

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        self.get(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let fields = self.clone();
        let names = (0..self.count()).map(move |index| fields.name(index).unwrap_or_default());
        Enumerator::RevIter(Box::new(names))
    }
}

/// A part of the body, for a template that reads it. Long text costs more, because the engine may
/// scan it for a character without charging.
pub(crate) fn handed_out(value: &Value) -> Value {
    charge(1 + value.as_str().map_or(0, str::len) as u64 / 512);
    value.clone()
}

/// The value of a field that cannot be decoded. Only a template that reads this field fails.
pub(super) fn unreadable(why: String) -> Value {
    Value::from(Error::new(ErrorKind::InvalidOperation, why))
}
