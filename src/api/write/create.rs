//! Creating an object.

use jiff::Timestamp;
use serde_json::Value;
use uuid::Uuid;

use super::{Effect, Origin, WriteRequest, Written};
use crate::cluster::catalog::crd::definition_key;
use crate::cluster::{Operation, Resource};
use crate::memory::tree_size;
use crate::schema::managed;
use crate::schema::names::random_suffix;
use crate::status::{Result, Status};
use crate::store::Key;
use crate::unstructured;

/// With the suffix, a generated name fits in a DNS label.
const MAX_PREFIX_BYTES: usize = 58;
const NAME_ATTEMPTS: usize = 8;

impl WriteRequest {
    /// Creates an object that [`WriteRequest::decode`] has returned.
    pub async fn create(&self, mut object: Value) -> Result<Written> {
        // A client's write has reserved its memory before its body was parsed.
        let _permit = if self.options.is_own { Some(self.reserve_work(tree_size(&object)).await?) } else { None };
        let now = Timestamp::now();
        self.check_namespace(&mut object)?;
        drop_server_fields(&mut object);
        self.note_manager(&self.resource, &mut object, now);
        let (key, written) = self.insert(object, now).await?;
        written.ok_or_else(|| self.already_exists(&key))
    }

    /// Records the caller as the field manager of a whole new object of the kind `form`.
    pub fn note_manager(&self, form: &Resource, object: &mut Value, now: Timestamp) {
        managed::record_update(&form.schema(), None, object, &self.manager(form, now));
    }

    /// Returns `None` if the name is taken.
    pub(super) async fn insert(&self, mut object: Value, now: Timestamp) -> Result<(Key, Option<Written>)> {
        let (resource, checked) = (&self.resource, self.origin == Origin::Tenant);

        if checked {
            let key = self.key_of(&object);
            self.require_definition(&key)?;
            self.mutate(resource, &self.attributes(Operation::Create, &key, None), &mut object).await?;
        }
        let mut object = resource.to_stored(object);
        self.generate_name(&mut object);
        unstructured::put(&mut object, "metadata.uid", Uuid::new_v4().to_string());
        unstructured::put(&mut object, "metadata.creationTimestamp", unstructured::timestamp(now));
        let policy = resource.strategy.policy();
        if !policy.generation_follows.is_empty() {
            unstructured::put(&mut object, "metadata.generation", 1);
        }
        let key = self.key_of(&object);
        if checked {
            if self.has_status() && !policy.keeps_status_on_create {
                match resource.empty_status() {
                    Some(empty) => unstructured::put(&mut object, "status", empty.clone()),
                    None => drop(unstructured::remove(&mut object, "status")),
                }
            }
            resource.strategy.prepare(&mut object, None, &self.write(now));
            self.validate(&object, None, now).await?;
            self.admit(resource, &self.attributes(Operation::Create, &key, None), &self.served(&object)).await?;
        }
        // kube-apiserver's storage makes this check, and a dry run never gets there.
        let revision = (!self.options.dry_run).then(|| unstructured::remove(&mut object, "metadata.resourceVersion"));
        if revision
            .flatten()
            .is_some_and(|revision| revision.as_str().and_then(|text| text.parse::<u64>().ok()) > Some(0))
        {
            return Err(Status::new(500, "", "resourceVersion should not be set on objects to be created"));
        }
        let written = self.commit(&key, None, Effect::Put(object)).await?;
        Ok((key, written))
    }

    fn require_definition(&self, key: &Key) -> Result<()> {
        let is_going =
            || self.cluster.store.peek(&definition_key(key.resource())).is_none_or(|own| own.meta().is_deleting());
        if self.resource.defined.is_some() && is_going() {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Status::forbidden(self.resource.subject(key.name()), why));
        }
        Ok(())
    }

    fn key_of(&self, object: &Value) -> Key {
        self.resource.key(self.key.namespace(), unstructured::text(object, "metadata.name"))
    }

    fn generate_name(&self, object: &mut Value) {
        let prefix = unstructured::text(object, "metadata.generateName");
        if prefix.is_empty() || !unstructured::text(object, "metadata.name").is_empty() {
            return;
        }
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
        let generate = || format!("{prefix}{}", random_suffix());
        let is_free = |name: &String| self.cluster.store.peek(&self.resource.key(self.key.namespace(), name)).is_none();
        let name = std::iter::repeat_with(generate).take(NAME_ATTEMPTS).find(is_free).unwrap_or_else(generate);
        unstructured::put(object, "metadata.name", name);
    }

    fn already_exists(&self, key: &Key) -> Status {
        let mut status = Status::already_exists(self.resource.subject(key.name()));
        if self.cluster.store.peek(key).is_some_and(|existing| existing.meta().is_deleting()) {
            status.message.insert_str(0, "object is being deleted: ");
        }
        status
    }
}

/// Removes what only the server may set on a new object.
pub(super) fn drop_server_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        for owned in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
            metadata.remove(owned);
        }
    }
}
