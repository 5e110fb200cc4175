//! Removes from a custom object what its schema does not describe.

use serde_json::{Map, Value};

use super::trail::{Complaints, Trail};
use super::{DecodeError, Nulls, go, typed};
use crate::schema::types::{Opaque, Shape, Type};

pub fn prune(
    ty: &Type,
    value: &mut Value,
    nulls: Nulls,
    trail: &Trail,
    unknown: &mut Complaints,
) -> Result<(), DecodeError> {
    match (ty.shape(), &mut *value) {
        // The only built-in type within a custom one is an object's metadata.
        (Shape::Struct(fields), _) if !fields.name.is_empty() => typed::normalize(ty, value, trail, unknown)?,
        (Shape::Struct(_) | Shape::Map(_) | Shape::Untyped, Value::Object(members)) => {
            object(ty, members, nulls, trail, unknown)?;
        }
        (Shape::List(_) | Shape::Untyped, Value::Array(items)) => {
            let item_type = ty.as_list().map_or(ty, |list| &list.item);
            for (index, item) in items.iter_mut().enumerate() {
                prune(item_type, item, nulls, &Trail::Index(trail, index), unknown)?;
            }
        }
        (_, Value::Number(number)) if !number.is_i64() => *value = number.as_f64().map_or(Value::Null, go::float),
        _ => {}
    }
    Ok(())
}

fn object(
    ty: &Type,
    members: &mut Map<String, Value>,
    nulls: Nulls,
    trail: &Trail,
    unknown: &mut Complaints,
) -> Result<(), DecodeError> {
    let mut outcome = Ok(());
    members.retain(|key, value| {
        let Some(child) = ty.child(key).filter(|_| ty.opaque() != Some(Opaque::Unspecified)) else {
            unknown.field("unknown", trail, key);
            return false;
        };
        if value.is_null() {
            // A null with a default stays for defaulting to replace.
            let is_described = !std::ptr::eq(child, Type::untyped()) && child.opaque() != Some(Opaque::Unspecified);
            return nulls == Nulls::Kept || !is_described || child.is_nullable() || child.default().is_some();
        }
        if outcome.is_ok() {
            outcome = prune(child, value, nulls, &Trail::Key(trail, key), unknown);
        }
        true
    });
    outcome
}
