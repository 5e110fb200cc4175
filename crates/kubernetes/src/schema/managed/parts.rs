//! Splits a value into the parts that can have different owners.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::set::{FieldSet, PathElement};
use crate::schema::types::{List, ListKind, Shape, Type};

#[derive(Clone, Copy)]
pub enum Parts<'a> {
    /// A scalar, or a map or list that is atomic.
    Indivisible,
    Null,
    Fields(&'a Map<String, Value>),
    Items(&'a [Value]),
}

impl<'a> Parts<'a> {
    pub fn of(ty: &Type, value: &'a Value) -> Self {
        match (value, ty.shape()) {
            _ if ty.is_atomic() => Self::Indivisible,
            (Value::Null, _) => Self::Null,
            (Value::Object(fields), Shape::Struct(_) | Shape::Map(_) | Shape::Untyped) => Self::Fields(fields),
            (Value::Array(items), Shape::List(_)) => Self::Items(items),
            _ => Self::Indivisible,
        }
    }

    pub fn fields(self) -> Option<&'a Map<String, Value>> {
        if let Self::Fields(fields) = self { Some(fields) } else { None }
    }

    pub fn items(self) -> &'a [Value] {
        if let Self::Items(items) = self { items } else { &[] }
    }

    pub fn is_empty(self) -> bool {
        self.fields().is_none_or(Map::is_empty) && self.items().is_empty()
    }
}

pub fn field_type<'a>(ty: &'a Type, name: &str) -> &'a Type {
    ty.child(name).unwrap_or(Type::untyped())
}

/// The type that a step leads to.
pub fn step_type<'a>(ty: &'a Type, step: &PathElement) -> &'a Type {
    match step.field_name() {
        Some(name) => field_type(ty, name),
        None => ty.as_list().map_or(Type::untyped(), |list| &list.item),
    }
}

/// Whether `name` is a field of a struct, rather than a key of a map.
pub fn is_declared(ty: &Type, name: &str) -> bool {
    ty.as_struct().is_some_and(|declared| declared.field(name).is_some())
}

/// The step to an item of a keyed list or a set.
pub fn item_step(list: &List, item: &Value) -> PathElement {
    let ListKind::Map(keys) = &list.kind else { return PathElement::member(item) };
    let given = keys.iter().filter_map(|key| Some((&key.name, item.get(&key.name).or(key.default.as_ref())?)));
    PathElement::keyed(given.map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// A list's items by step. Stored objects can repeat a key; such items count as one indivisible part.
pub fn items_by_step<'a>(list: &List, items: &'a [Value]) -> BTreeMap<PathElement, Vec<&'a Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        groups.entry(item_step(list, item)).or_default().push(item);
    }
    groups
}

/// The fields that applying `value` claims. A struct's field that has parts is claimed only through them.
pub fn claimed(ty: &Type, value: &Value) -> FieldSet {
    let mut set = FieldSet::default();
    match (Parts::of(ty, value), ty.as_list()) {
        (Parts::Fields(fields), _) => {
            set.included = fields.is_empty();
            for (name, field) in fields {
                let mut inner = claimed(field_type(ty, name), field);
                inner.included |= !is_declared(ty, name);
                set.put(|| PathElement::field(name), inner);
            }
        }
        (Parts::Items(items), Some(list)) => {
            for (step, group) in items_by_step(list, items) {
                let mut inner = if let [item] = *group { claimed(&list.item, item) } else { FieldSet::default() };
                inner.included = true;
                set.put(|| step, inner);
            }
        }
        _ => set.included = true,
    }
    set
}
