//! Reads and edits unstructured objects, which are JSON with no Rust type. A `path` is field names joined by dots.
//! These functions leave a value of an unexpected type unchanged.

use serde_json::{Map, Value, json};

use crate::schema::quantity::Quantity;

/// Sets a field that is absent or null: the default of a field for which zero is a meaningful value.
pub fn set(object: &mut Value, path: &str, default: impl Into<Value>) {
    if let Some(field) = slot(object, path).filter(|field| field.is_null()) {
        *field = default.into();
    }
}

/// Sets a field that is absent, null, zero or empty.
pub fn set_if_zero(object: &mut Value, path: &str, default: impl Into<Value>) {
    if let Some(field) = slot(object, path).filter(|field| is_zero(field)) {
        *field = default.into();
    }
}

/// Sets a field whatever it holds.
pub fn put(object: &mut Value, path: &str, value: impl Into<Value>) {
    if let Some(field) = slot(object, path) {
        *field = value.into();
    }
}

/// Puts entries in a map, which is made only if there are any.
pub fn merge(object: &mut Value, path: &str, entries: impl IntoIterator<Item = (String, Value)>) {
    let mut entries = entries.into_iter().peekable();
    if entries.peek().is_some() {
        set(object, path, Map::new());
    }
    if let Some(Value::Object(map)) = get_mut(object, path) {
        map.extend(entries);
    }
}

/// Appends to a list, which is made if it is absent.
pub fn push(object: &mut Value, path: &str, item: impl Into<Value>) {
    set(object, path, Vec::<Value>::new());
    if let Some(Value::Array(items)) = get_mut(object, path) {
        items.push(item.into());
    }
}

/// Removes from a list the items that fail a test.
pub fn retain(object: &mut Value, path: &str, keep: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(items)) = get_mut(object, path) {
        items.retain(keep);
    }
}

/// Formats a time as objects store it, in whole seconds.
pub fn timestamp(time: jiff::Timestamp) -> Value {
    format!("{time:.0}").into()
}

/// Gives a field the value that it has in `source`, or removes it if it has none there.
pub fn copy(object: &mut Value, path: &str, source: &Value) {
    match get(source, path) {
        Some(value) => put(object, path, value.clone()),
        None => drop(remove(object, path)),
    }
}

pub fn remove(object: &mut Value, path: &str) -> Option<Value> {
    match path.rsplit_once('.') {
        Some((parent, name)) => get_mut(object, parent)?.as_object_mut()?.remove(name),
        None => object.as_object_mut()?.remove(path),
    }
}

/// Removes `fields` from every object that [`walk`] finds at `path`.
pub fn remove_all(object: &mut Value, path: &str, fields: &[&str]) {
    walk(object, path, &mut |found| fields.iter().for_each(|field| drop(remove(found, field))));
}

/// A field that is present and not null.
pub fn get<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(object, |value, name| value.get(name)).filter(|value| !value.is_null())
}

/// A field that is present and not null.
pub fn get_mut<'a>(object: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(object, |value, name| value.get_mut(name)).filter(|value| !value.is_null())
}

/// The text of a field, which is empty if the field is absent.
pub fn text<'a>(object: &'a Value, path: &str) -> &'a str {
    get(object, path).and_then(Value::as_str).unwrap_or_default()
}

/// The items of a list, which has none if it is absent.
pub fn each<'a>(object: &'a mut Value, path: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    get_mut(object, path).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Calls `visit` with every value at `path`, passing through each item of the lists on the way and at the end.
pub fn walk(value: &mut Value, path: &str, visit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, path, visit)),
        _ if path.is_empty() => visit(value),
        _ => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            if let Some(field) = value.get_mut(name) {
                walk(field, rest, visit);
            }
        }
    }
}

/// Adds to the resource list at `path` the amounts that it lacks.
pub fn fill_amounts(object: &mut Value, path: &str, amounts: impl IntoIterator<Item = (String, Value)>) {
    for (name, amount) in amounts {
        set(object, path, json!({}));
        if let Some(Value::Object(list)) = get_mut(object, path) {
            list.entry(name).or_insert(amount);
        }
    }
}

/// Rounds the amounts in resource lists up to thousandths.
pub fn round_amounts(object: &mut Value, lists: &[&str]) {
    for list in lists {
        let Some(Value::Object(amounts)) = get_mut(object, list) else { continue };
        for amount in amounts.values_mut() {
            if let Some(Ok(exact)) = amount.as_str().map(str::parse::<Quantity>) {
                *amount = json!(exact.rounded_to_milli());
            }
        }
    }
}

/// Where a request or a limit under `path` is the old amount in other units, restores the old spelling, so that it does
/// not count as a change to what is immutable.
pub fn keep_equal_amounts(object: &mut Value, path: &str, old: &Value) {
    fn compare(new: &mut Value, old: &Value, in_list: bool) {
        match new {
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, item)| compare(item, &old[index], false))
            }
            Value::Object(fields) => {
                for (name, field) in fields.iter_mut().filter(|(name, field)| **field != old[name]) {
                    let amount = |value: &Value| value.as_str()?.parse::<Quantity>().ok();
                    if in_list && amount(field).is_some_and(|new| Some(new) == amount(&old[name])) {
                        *field = old[name].clone();
                    } else {
                        compare(field, &old[name], matches!(name.as_str(), "requests" | "limits"));
                    }
                }
            }
            _ => {}
        }
    }
    if let Some((new, old)) = get_mut(object, path).zip(get(old, path)) {
        compare(new, old, false);
    }
}

pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// The field at `path`, made null if it is absent, along with the objects that lead to it.
fn slot<'a>(object: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(object, |value, name| {
        if value.is_null() {
            *value = Map::new().into();
        }
        Some(value.as_object_mut()?.entry(name).or_insert(Value::Null))
    })
}
