//! The fields in which two states of an object differ.

use serde_json::Value;

use super::FieldScope;
use super::parts::{Parts, field_type, items_by_step};
use super::set::{FieldSet, PathElement};
use crate::schema::types::{List, Type};

#[derive(Default)]
pub struct Changes {
    /// Added, or given another value.
    pub set: FieldSet,
    pub removed: FieldSet,
}

impl Changes {
    pub fn between(ty: &Type, old: &Value, new: &Value) -> Self {
        Self::of(ty, Some(old), Some(new))
    }

    pub fn within(mut self, scope: FieldScope) -> Self {
        scope.restrict(&mut self.set);
        scope.restrict(&mut self.removed);
        self
    }

    fn of(ty: &Type, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut changes = Self::default();
        if old == new {
            return changes;
        }
        let [before, after] = [old, new].map(|value| value.map_or(Parts::Null, |value| Parts::of(ty, value)));
        match ty.as_list() {
            Some(list) => changes.compare_items(list, before.items(), after.items()),
            None => changes.compare_fields(ty, before, after),
        }
        let replaced = matches!(before, Parts::Indivisible)
            || matches!(after, Parts::Indivisible)
            || (before.is_empty() && after.is_empty());
        changes.set.included = new.is_some() && (old.is_none() || replaced);
        changes.removed.included = new.is_none();
        changes
    }

    fn compare_fields(&mut self, ty: &Type, before: Parts, after: Parts) {
        let (before, after) = (before.fields(), after.fields());
        for (name, new) in after.into_iter().flatten() {
            let old = before.and_then(|before| before.get(name));
            self.put(|| PathElement::field(name), Self::of(field_type(ty, name), old, Some(new)));
        }
        for (name, old) in before.into_iter().flatten() {
            if after.is_none_or(|after| !after.contains_key(name)) {
                self.put(|| PathElement::field(name), Self::of(field_type(ty, name), Some(old), None));
            }
        }
    }

    fn compare_items(&mut self, list: &List, before: &[Value], after: &[Value]) {
        let mut before = items_by_step(list, before);
        for (step, new) in items_by_step(list, after) {
            let old = before.remove(&step).unwrap_or_default();
            self.put(|| step.clone(), Self::of_item(&list.item, &old, &new));
        }
        for (step, old) in before {
            self.put(|| step.clone(), Self::of_item(&list.item, &old, &[]));
        }
    }

    /// Compares the items that have one key. Where the key is repeated, they have no parts.
    fn of_item(ty: &Type, old: &[&Value], new: &[&Value]) -> Self {
        let [single_old, single_new] = [old, new].map(|items| if let [item] = *items { Some(item) } else { None });
        let mut changes = Self::of(ty, single_old, single_new);
        changes.set.included |= new.len() > 1 && old != new;
        changes.removed.included |= old.len() > 1 && new.len() < 2;
        changes
    }

    fn put(&mut self, step: impl Fn() -> PathElement, inner: Self) {
        self.set.put(&step, inner.set);
        self.removed.put(&step, inner.removed);
    }
}
