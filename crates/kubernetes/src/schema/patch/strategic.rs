//! Strategic merge patch and its directives.

use std::collections::HashSet;
use std::mem::take;

use serde_json::{Map, Value};

use super::go::{self, GoList, GoValue};
use super::order::{Positions, arrange};
use super::{drop_null_fields, rejected};
use crate::schema::types::Type;
use crate::status::Status;

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder";
const DELETE_FROM: &str = "$deleteFromPrimitiveList";

type Fields = Map<String, Value>;
type Result<T> = std::result::Result<T, PatchError>;

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("invalid patch format of {0}")]
    Malformed(&'static str),
    #[error("lists of lists are not supported")]
    ListOfLists,
    #[error("unknown patch type: {} in map: {}", GoValue(&.0[PATCH]), GoValue(.0))]
    UnknownDirective(Value),
    #[error("merging lists cannot yet be specified in the patch")]
    MergeDirective,
    #[error("map: {} does not contain declared merge key: {}", GoValue(.0), .1)]
    NoKey(Value, String),
    #[error("cannot merge lists without merge key for struct")]
    Unkeyed,
    #[error("expected a []interface {{}}, but received a {0}")]
    NotAList(&'static str),
    #[error("list element types are not identical: {0}")]
    MixedList(String),
    #[error("no elements in any of the given lists")]
    NothingToOrder,
    #[error("The order in patch list:\n{}\n doesn't match {SET_ORDER} list:\n{}\n", GoList(.0), GoList(.1))]
    OrderMismatch(Vec<Value>, Vec<Value>),
}

impl From<PatchError> for Status {
    fn from(failure: PatchError) -> Self {
        match failure {
            PatchError::Malformed(_) => Self::bad_request(failure),
            PatchError::ListOfLists => rejected(failure),
            _ => Self::new(500, "", failure),
        }
    }
}

/// Merges `patch` into a value that is an object, or becomes one.
pub fn merge(ty: &Type, live: &mut Value, mut patch: Fields) -> Result<()> {
    let mut fields = if let Value::Object(fields) = live.take() { fields } else { Fields::new() };
    match patch.get(PATCH).map(Value::as_str) {
        None => merge_fields(ty, &mut fields, patch)?,
        Some(Some("delete")) => fields.clear(),
        Some(Some("replace")) => {
            patch.remove(PATCH);
            fields = patch;
        }
        Some(_) => return Err(PatchError::UnknownDirective(Value::Object(patch))),
    }
    *live = Value::Object(fields);
    Ok(())
}

fn merge_fields(ty: &Type, live: &mut Fields, mut patch: Fields) -> Result<()> {
    let child = |name: &str| ty.child(name).unwrap_or(Type::untyped());
    let orders = take_directives(&mut patch, SET_ORDER, "setElementOrder list")?;
    let deletions = take_directives(&mut patch, DELETE_FROM, "primitive list")?;
    if let Some(retained) = patch.remove(RETAIN_KEYS) {
        retain_keys(live, &patch, &retained)?;
    }
    for (name, order) in orders {
        let order = into_list(order)?;
        let (old, new) = (live.remove(&name).map(into_list), patch.remove(&name).map(into_list));
        if old.is_some() || new.is_some() {
            let items = ListMerge(child(&name)).in_order(old.transpose()?, new.transpose()?, order)?;
            live.insert(name, Value::Array(items));
        }
    }
    for (name, value) in patch {
        let ty = child(&name);
        match (live.get_mut(&name), value) {
            (Some(old @ Value::Object(_)), Value::Object(new)) if !ty.patch_strategy().replace => merge(ty, old, new)?,
            (Some(Value::Array(old)), Value::Array(new)) if ty.patch_strategy().merge => {
                *old = ListMerge(ty).merge(take(old), new)?.items;
            }
            (Some(old @ Value::Object(_)), new @ Value::Object(_))
            | (Some(old @ Value::Array(_)), new @ Value::Array(_)) => *old = new,
            (_, mut new) => {
                drop_null_fields(&mut new);
                if !new.is_null() && drop_directed(&mut new) {
                    live.insert(name, new);
                } else {
                    live.remove(&name);
                }
            }
        }
    }
    for (name, unwanted) in deletions {
        match (live.get_mut(&name), unwanted) {
            (Some(Value::Array(items)), Value::Array(unwanted)) => {
                holds_maps(items, &unwanted)?;
                let unwanted: HashSet<_> = unwanted.iter().collect();
                items.retain(|item| !unwanted.contains(item));
            }
            (_, Value::Null) => drop(live.remove(&name)),
            _ => {}
        }
    }
    Ok(())
}

/// Takes the keys of the form `prefix/field` out of a patch, and returns them by field.
fn take_directives(patch: &mut Fields, prefix: &str, what: &'static str) -> Result<Vec<(String, Value)>> {
    let mut directives = Vec::new();
    for (key, value) in patch.iter_mut() {
        if let Some(rest) = key.strip_prefix(prefix) {
            directives.push((rest.strip_prefix('/').ok_or(PatchError::Malformed(what))?.to_owned(), value.take()));
        }
    }
    patch.retain(|key, _| !key.starts_with(prefix));
    Ok(directives)
}

fn retain_keys(live: &mut Fields, patch: &Fields, retained: &Value) -> Result<()> {
    const MALFORMED: PatchError = PatchError::Malformed("retainKeys");
    let retained: HashSet<_> = retained.as_array().ok_or(MALFORMED)?.iter().filter_map(Value::as_str).collect();
    if patch.iter().any(|(name, value)| !value.is_null() && !retained.contains(name.as_str())) {
        return Err(MALFORMED);
    }
    live.retain(|name, _| retained.contains(name.as_str()));
    Ok(())
}

/// Removes every map that has `$patch` from a part of the patch that has nothing to merge into. Returns whether
/// anything is left.
fn drop_directed(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) if fields.contains_key(PATCH) => return false,
        Value::Object(fields) => fields.retain(|_, field| drop_directed(field)),
        Value::Array(items) => items.retain_mut(drop_directed),
        _ => {}
    }
    true
}

fn into_list(value: Value) -> Result<Vec<Value>> {
    if let Value::Array(items) = value { Ok(items) } else { Err(PatchError::NotAList(go::type_name(&value))) }
}

/// Whether the items of both lists are maps. They must all be of one type.
fn holds_maps(live: &[Value], patch: &[Value]) -> Result<bool> {
    let Some(first) = live.first().or(patch.first()) else { return Ok(false) };
    if first.is_array() {
        return Err(PatchError::ListOfLists);
    }
    if live.iter().chain(patch).any(|item| go::type_name(item) != go::type_name(first)) {
        return Err(PatchError::MixedList(format!("[{} {}]", GoList(live), GoList(patch))));
    }
    Ok(first.is_object())
}

/// The merging of lists of one type.
struct ListMerge<'a>(&'a Type);

struct Merged {
    items: Vec<Value>,
    /// Where the items stood before, as `$setElementOrder` sees it.
    before: Positions,
}

impl ListMerge<'_> {
    fn identity<'v>(&self, item: &'v Value) -> &'v Value {
        self.0.merge_key().map_or(item, |key| &item[key])
    }

    fn positions(&self, items: &[Value]) -> Positions {
        Positions::of(items.iter().map(|item| self.identity(item)))
    }

    fn require_keys<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> Result<()> {
        let Some(key) = self.0.merge_key() else { return Ok(()) };
        let keyless = items.into_iter().find(|item| item.get(key).is_none());
        keyless.map_or(Ok(()), |item| Err(PatchError::NoKey(item.clone(), key.to_owned())))
    }

    fn merge(&self, mut live: Vec<Value>, mut patch: Vec<Value>) -> Result<Merged> {
        let length = live.len();
        let of_maps = holds_maps(&live, &patch)?;
        if of_maps {
            self.0.merge_key().ok_or(PatchError::Unkeyed)?;
            self.obey_directives(&mut live, &mut patch)?;
            self.require_keys(patch.iter().chain(&live))?;
        } else {
            let mut seen = HashSet::new();
            live.retain(|item| seen.insert(item.clone()));
        }

        let (wanted, kept, mut index) = (self.positions(&patch), self.positions(&live), self.positions(&live));
        let item_type = self.0.as_list().map_or(Type::untyped(), |list| &list.item);
        for item in patch {
            match (index.get(self.identity(&item)).and_then(|at| live.get_mut(at)), item) {
                (Some(old), Value::Object(new)) => merge(item_type, old, new)?,
                (Some(_), _) => {}
                (None, item) => {
                    index.note(self.identity(&item), live.len());
                    live.push(item);
                }
            }
        }
        // For each item that a patch deletes, kube-apiserver treats one added item as if it had been at the end of the
        // old list.
        let before = self.positions(live.get(..length).unwrap_or(&live));
        Ok(Merged { items: arrange(live, |item| self.identity(item), &wanted, &kept), before })
    }

    /// Carries out and removes the items of `patch` that are directives.
    fn obey_directives(&self, live: &mut Vec<Value>, patch: &mut Vec<Value>) -> Result<()> {
        let (mut deleted, mut replace) = (HashSet::new(), false);
        for item in patch.iter() {
            match item.get(PATCH).map(Value::as_str) {
                None => {}
                Some(Some("delete")) => {
                    self.require_keys([item])?;
                    deleted.insert(self.identity(item));
                }
                Some(Some("replace")) => replace = true,
                Some(Some("merge")) => return Err(PatchError::MergeDirective),
                Some(_) => return Err(PatchError::UnknownDirective(item.clone())),
            }
        }
        live.retain(|item| !deleted.contains(self.identity(item)));
        patch.retain(|item| item.get(PATCH).is_none());
        if replace {
            *live = take(patch);
        }
        Ok(())
    }

    /// Merges lists, of which one may be absent, under a `$setElementOrder`.
    fn in_order(&self, live: Option<Vec<Value>>, patch: Option<Vec<Value>>, order: Vec<Value>) -> Result<Vec<Value>> {
        let (old, new) = (live.as_deref().unwrap_or_default(), patch.as_deref().unwrap_or_default());
        let plain = || new.iter().filter(|item| item.get(PATCH).is_none());
        self.require_keys(plain().chain(&order))?;
        let mut remaining = order.iter().map(|item| self.identity(item));
        if !order.is_empty() && !plain().all(|item| remaining.any(|named| named == self.identity(item))) {
            return Err(PatchError::OrderMismatch(new.to_vec(), order));
        }
        if old.is_empty() && new.is_empty() {
            return Err(PatchError::NothingToOrder);
        }
        holds_maps(old, new)?;

        let before = self.positions(old);
        let Merged { items, before } = match (live, patch) {
            (Some(old), Some(new)) if self.0.patch_strategy().merge => self.merge(old, new)?,
            (None, Some(mut items)) => {
                items.retain_mut(drop_directed);
                Merged { items, before }
            }
            (live, patch) => Merged { items: patch.or(live).unwrap_or_default(), before },
        };
        Ok(arrange(items, |item| self.identity(item), &self.positions(&order), &before))
    }
}
