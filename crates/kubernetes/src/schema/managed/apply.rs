//! Server-side apply: computes the new object from the applied configuration.

use serde_json::Value;

use super::changes::Changes;
use super::entries::{self, EntryId, MANAGED_FIELDS, ManagedFields, ManagedFieldsEntry, ManagedFieldsOperation};
use super::last_applied::{self, KUBECTL};
use super::set::FieldSet;
use super::versions::translate;
use super::{Manager, blank, check, conflict, merge, parts, prune, record, scope};
use crate::schema::types::{Schema, Type};
use crate::status::{Result, Status};

/// Owns the fields of an object that had no entries when it was first applied.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";

/// The object, with its `managedFields`, that results from applying `config` to `live` or to nothing.
///
/// `config` is as the client sent it. The result is yet to be normalized and defaulted.
pub fn apply(schema: &Schema, live: Option<&Value>, config: Value, manager: &Manager, force: bool) -> Result<Value> {
    let ty = schema.root();
    check_config(ty, live, &config, manager.api_version)?;
    let (mut managed, old) = starting_point(schema, live, manager)?;
    let owner = EntryId::of(manager, ManagedFieldsOperation::Apply);
    let previous = managed.0.remove(&owner).unwrap_or_default();

    let mut applied = parts::claimed(ty, &config);
    manager.scope.restrict(&mut applied);
    let mut new = old.clone();
    merge::merge(ty, &mut new, &config);
    if !previous.fields.is_empty() {
        let fields_of =
            |entry: &ManagedFieldsEntry| translate(&entry.fields, &entry.api_version, manager.api_version).into_owned();
        let mut owned = applied.clone();
        // Whatever a write's scope is, the object keeps its identity.
        owned.add(FieldSet::of(&["metadata", "name"]));
        managed.0.values().for_each(|entry| owned.add(fields_of(entry)));
        prune::prune(ty, &mut new, fields_of(&previous), owned);
    }

    let changes = Changes::between(ty, &old, &new).within(manager.scope);
    let is_kubectl = manager.name == KUBECTL;
    if !force {
        let free = is_kubectl.then(|| last_applied::undisturbed_fields(ty, &old, manager.api_version)).flatten();
        conflict::refuse_owned(&managed, &changes.set.clone().without(&free.unwrap_or_default()), manager.api_version)?;
    }
    managed.release(&changes, manager.api_version);

    let entry = managed.entry(manager, ManagedFieldsOperation::Apply);
    (entry.fields, entry.time) = (scope::without_identity(applied), previous.time);
    if new != old {
        entry.touch(manager.now);
    }
    if is_kubectl {
        last_applied::refresh(&mut new, config);
    }
    managed.write_to(&mut new);
    Ok(new)
}

/// The live object's entries, and the object without them.
fn starting_point(schema: &Schema, live: Option<&Value>, manager: &Manager) -> Result<(ManagedFields, Value)> {
    let Some(live) = live else { return Ok((ManagedFields::default(), blank(schema))) };
    let mut managed = ManagedFields::of(live)
        .map_err(|why| Status::new(500, "", format_args!("failed to decode managed fields: {why}")))?;
    let mut old = live.clone();
    entries::take_entries(&mut old);
    if managed.is_empty() {
        record(schema, &mut managed, &blank(schema), &old, &Manager { name: BEFORE_FIRST_APPLY, ..*manager });
    }
    managed.fit(schema, manager.api_version);
    Ok((managed, old))
}

fn check_config(ty: &Type, live: Option<&Value>, config: &Value, api_version: &str) -> Result<()> {
    fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_default()
    }
    let (given_version, kind, metadata) = (text(&config["apiVersion"]), text(&config["kind"]), &config["metadata"]);
    let group_separator = if given_version.contains('/') { "" } else { "/" };
    let given_type = format!("{group_separator}{given_version}, Kind={kind}");

    // The schema of a custom resource does not say its kind.
    let builtin_kind = ty.as_struct().and_then(|root| root.name.rsplit_once('.')).map(|(_, kind)| kind);
    let wanted_kind = builtin_kind.or_else(|| live?["kind"].as_str());
    if given_version != api_version || kind.is_empty() || wanted_kind.is_some_and(|wanted| wanted != kind) {
        return Err(Status::bad_request(format_args!("invalid object type: {given_type}")));
    }
    if metadata[MANAGED_FIELDS].is_array() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }
    check::check(ty, config).map_err(|faults| {
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        Status::new(
            500,
            "",
            format_args!("failed to create typed patch object ({namespace}/{name}; {given_type}): {faults}"),
        )
    })
}
