//! Named values in the sender's order.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use minijinja::{
    Value,
    value::{Enumerator, Object},
};

/// Up to this many fields, looking at each is faster than hashing.
const FEW: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Fields {
    entries: Vec<(Value, Value)>,
    /// Into `entries`, once there are more than [`FEW`].
    places: HashMap<Box<str>, usize>,
}

impl Fields {
    /// As forms and queries mean it: a name that is repeated has a list.
    pub fn gather(pairs: impl IntoIterator<Item = (String, Value)>) -> Self {
        let mut fields = Self::default();
        let mut lists: HashMap<usize, Vec<Value>> = HashMap::new();
        for (name, value) in pairs {
            match fields.place(&name).map(|place| lists.entry(place)) {
                None => fields.set(&name, value),
                Some(Entry::Occupied(mut list)) => list.get_mut().push(value),
                Some(Entry::Vacant(list)) => {
                    let first = fields.entries[*list.key()].1.clone();
                    list.insert(vec![first, value]);
                }
            }
        }
        for (place, list) in lists {
            fields.entries[place].1 = list.into();
        }
        fields
    }

    pub fn set(&mut self, name: &str, value: Value) {
        if let Some(place) = self.place(name) {
            self.entries[place].1 = value;
            return;
        }
        self.entries.push((name.into(), value));
        if self.entries.len() > FEW {
            for (place, (name, _)) in self.entries.iter().enumerate().skip(self.places.len()) {
                self.places.insert(name.as_str().unwrap_or_default().into(), place);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        self.place(name).map(|place| self.entries[place].1.clone())
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn name(&self, place: usize) -> Option<Value> {
        self.entries.get(place).map(|(name, _)| name.clone())
    }

    fn place(&self, name: &str) -> Option<usize> {
        if self.entries.len() > FEW {
            self.places.get(name).copied()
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
        let names = (0..self.count()).map(move |place| fields.name(place).unwrap_or_default());
        Enumerator::RevIter(Box::new(names))
    }
}
