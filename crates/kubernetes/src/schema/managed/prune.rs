//! Removes what an applier has stopped applying and nobody else owns.

use serde_json::Value;

use super::parts::{claimed, field_type, is_declared, item_step, step_type};
use super::set::{FieldSet, PathElement};
use crate::schema::types::Type;

/// `previous` is what the applier owned before; `owned` is what any manager owns now, the applier included.
///
/// A struct in which no field is owned is removed entirely, including its defaults. So is a list item that is not
/// itself owned.
pub fn prune(ty: &Type, object: &mut Value, previous: FieldSet, owned: FieldSet) {
    let (previous, owned) = (with_structs(ty, previous), with_structs(ty, owned));
    if previous.clone().without(&owned).is_empty() {
        return;
    }
    let present = with_structs(ty, claimed(ty, object));
    // Removing a path also removes the paths below it, and can change an item's key, so its effect is found by trying
    // it.
    let lost_with = |paths: &FieldSet| {
        let mut rest = object.clone();
        remove(ty, &mut rest, paths);
        present.clone().without(&with_structs(ty, claimed(ty, &rest)))
    };
    let unowned = lost_with(&previous).without(&owned);
    let dropped = lost_with(&unowned).intersection(&previous);
    remove(ty, object, &dropped);
}

/// Adds to a set the fields of structs that its paths lead through.
fn with_structs(ty: &Type, mut set: FieldSet) -> FieldSet {
    set.edit(|step, inner| {
        *inner = with_structs(step_type(ty, step), std::mem::take(inner));
        inner.included |= step.field_name().is_some_and(|name| is_declared(ty, name));
    });
    set
}

/// A map or list that loses its last part becomes null.
fn remove(ty: &Type, value: &mut Value, paths: &FieldSet) {
    let stays = |ty: &Type, part: &mut Value, step: PathElement| match paths.get(&step) {
        Some(inner) if inner.included => false,
        Some(inner) => {
            remove(ty, part, inner);
            true
        }
        None => true,
    };
    let emptied = match (&mut *value, ty.as_list()) {
        (Value::Object(fields), _) => {
            fields.retain(|name, field| stays(field_type(ty, name), field, PathElement::field(name)));
            fields.is_empty()
        }
        (Value::Array(items), Some(list)) => {
            items.retain_mut(|item| {
                let step = item_step(list, item);
                stays(&list.item, item, step)
            });
            items.is_empty()
        }
        _ => false,
    };
    if emptied {
        *value = Value::Null;
    }
}
