//! Updating and patching an object, and creating it where a PUT or an apply may.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::create::drop_server_fields;
use super::delete::is_released;
use super::{Edit, Effect, Origin, WriteRequest, Written};
use crate::auth::rbac::Access;
use crate::cluster::Operation;
use crate::kinds::Subresource;
use crate::schema::field::{Path, Report};
use crate::schema::managed;
use crate::status::{Result, Status};
use crate::store::Object;
use crate::unstructured;

pub const MODIFIED: &str =
    "the object has been modified; please apply your changes to the latest version and try again";

impl WriteRequest {
    /// Returns the object, and whether it was created.
    pub async fn update(&self, edit: &Edit<'_>) -> Result<(Written, bool)> {
        loop {
            let (current, now) = (self.cluster.store.get(&self.key), Timestamp::now());
            let written = match &current {
                Some(current) => self.try_update(edit, current, now).await?,
                None => self.try_create(edit, now).await?,
            };
            if let Some(written) = written {
                return Ok((written, current.is_none()));
            }
        }
    }

    /// Changes the newest revision of an object. A later object of the same name counts as not found. Returns `None` if
    /// the change completed the object's deletion.
    pub async fn modify(
        &self,
        object: &Object,
        change: impl Fn(&mut Value) -> Result<()> + Sync,
    ) -> Result<Option<Arc<Object>>> {
        let _permit = if self.options.is_own { Some(self.reserve_work(self.current_tree_size()).await?) } else { None };
        let change_this_one = |newest: &mut Value| match unstructured::text(newest, "metadata.uid") == object.uid() {
            true => change(newest),
            false => Err(Status::not_found(self.subject())),
        };
        Ok(match self.update(&Edit::With(&change_this_one)).await?.0 {
            Written::Stored(object) => Some(object),
            Written::Unsaved(_) => None,
        })
    }

    async fn try_create(&self, edit: &Edit<'_>, now: Timestamp) -> Result<Option<Written>> {
        let allowed = match edit {
            Edit::Apply(_) => true,
            Edit::Replace(_) => self.resource.strategy.policy().creates_on_update,
            Edit::Patch(..) | Edit::With(_) => false,
        };
        if !allowed || !self.subresource.is_empty() {
            return Err(Status::not_found(self.subject()));
        }
        let mut object = self.resolve(&self.resource, edit, None, now)?;
        let uid = unstructured::text(&object, "metadata.uid");
        if !uid.is_empty() {
            let why =
                format!("uid mismatch: the provided object specified uid {uid}, and no existing object was found");
            return Err(Status::conflict(self.subject(), why));
        }
        let (group, resource) = (&self.resource.group, &self.resource.info.plural);
        let (namespace, name) = (self.key.namespace(), self.key.name());
        let access = Access { verb: "create", group, resource, namespace, name, ..Access::default() };
        self.cluster.authorize(&self.user, &access)?;
        unstructured::remove(&mut object, "metadata.resourceVersion");
        drop_server_fields(&mut object);
        Ok(self.insert(object, now).await?.1)
    }

    async fn try_update(&self, edit: &Edit<'_>, current: &Arc<Object>, now: Timestamp) -> Result<Option<Written>> {
        let old = self.load(current).await?;
        let old_served = self.served(&old);
        if let Edit::Replace(object) = edit {
            self.check_uid(object, current)?;
        }
        let mut new = self.resolve(&self.resource, edit, Some(&old_served), now)?;
        if self.origin == Origin::Host {
            return self.save(current, &old, self.resource.to_stored(new)).await;
        }
        let attributes = self.attributes(Operation::Update, &self.key, Some(&old_served));
        self.mutate(&self.resource, &attributes, &mut new).await?;
        self.check_revision(&new, current, matches!(edit, Edit::Replace(_)))?;
        let new = self.finish_update(self.resource.to_stored(new), &old, now).await?;
        self.admit(&self.resource, &attributes, &self.served(&new)).await?;
        self.save(current, &old, new).await
    }

    /// A UID in a replacement is a precondition.
    pub fn check_uid(&self, object: &Value, current: &Object) -> Result<()> {
        match unstructured::text(object, "metadata.uid") {
            uid if uid.is_empty() || uid == current.uid() => Ok(()),
            uid => {
                let why =
                    format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {}", current.uid());
                Err(Status::conflict(self.subject(), why))
            }
        }
    }

    pub fn check_revision(&self, object: &Value, current: &Object, is_replacement: bool) -> Result<()> {
        let (mut report, path) = (Report::default(), Path::new("metadata.resourceVersion"));
        let text = unstructured::text(object, "metadata.resourceVersion");
        match if text.is_empty() { Ok(0) } else { text.parse() } {
            Ok(0) if is_replacement && self.resource.strategy.policy().requires_revision => {
                report.invalid(&path, 0, "must be specified for an update");
            }
            Ok(0) => return Ok(()),
            Ok(revision) if revision == current.revision().0 => return Ok(()),
            Ok(_) => return Err(Status::conflict(self.subject(), MODIFIED)),
            Err(error) => report.invalid(&path, text, error.to_string()),
        }
        Err(Status::invalid(self.subject(), &report.errors))
    }

    /// Restores what this write may not change, counts the generation, and validates. Both objects are in stored form.
    pub async fn finish_update(&self, mut new: Value, old: &Value, now: Timestamp) -> Result<Value> {
        let (strategy, write) = (&self.resource.strategy, self.write(now));
        for field in
            ["metadata.resourceVersion", "metadata.generation", "metadata.creationTimestamp", "metadata.selfLink"]
        {
            unstructured::copy(&mut new, field, old);
        }
        if unstructured::get(old, "metadata.deletionTimestamp").is_some() {
            unstructured::copy(&mut new, "metadata.deletionTimestamp", old);
        }
        for field in ["metadata.uid", "metadata.deletionGracePeriodSeconds"] {
            if unstructured::get(&new, field).is_none() {
                unstructured::copy(&mut new, field, old);
            }
        }
        match write.subresource {
            Some(Subresource::Status) => new = with_status_of(old, new),
            Some(Subresource::Approval) => {}
            _ if self.has_status() => unstructured::copy(&mut new, "status", old),
            _ => {}
        }
        strategy.prepare(&mut new, Some(old), &write);
        let changed = |field: &&str| unstructured::get(&new, field) != unstructured::get(old, field);
        if write.subresource != Some(Subresource::Status) && strategy.policy().generation_follows.iter().any(changed) {
            let generation = unstructured::get(old, "metadata.generation").and_then(Value::as_i64).unwrap_or(0);
            unstructured::put(&mut new, "metadata.generation", generation + 1);
        }
        self.validate(&new, Some(old), now).await?;
        Ok(new)
    }

    /// Stores a finished update, unless it changes nothing. Returns `None` if the object has changed meanwhile.
    pub async fn save(&self, current: &Arc<Object>, old: &Value, new: Value) -> Result<Option<Written>> {
        if current.meta().is_deleting() && is_released(&self.resource, &new) {
            let removed = self.commit(&self.key, Some(current), Effect::Remove).await?;
            return Ok(removed.map(|_| Written::Unsaved(new)));
        }
        if managed::same_but_for_times(&new, old) && !self.resource.is_outdated(current)? {
            return self.unchanged(current).await.map(Some);
        }
        self.commit(&self.key, Some(current), Effect::Put(new)).await
    }
}

/// The old object, with the new one's `metadata` and `status`.
fn with_status_of(old: &Value, new: Value) -> Value {
    let is_written = |field: &String| field == "metadata" || field == "status";
    let kept = old.as_object().into_iter().flatten().filter(|(field, _)| !is_written(field));
    let Value::Object(new) = new else { return new };
    let written = new.into_iter().filter(|(field, _)| is_written(field));
    kept.map(|(field, value)| (field.clone(), value.clone())).chain(written).collect()
}
