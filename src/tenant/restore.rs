//! Restores a section of a snapshot into a running server.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::kind::{self, API_VERSION, FINALIZER, GROUP, TENANTS};
use super::opening::Hold;
use super::planting::refusal;
use super::record::TenantRecord;
use super::registry::Registry;
use super::snapshot::{Owner, Section};
use super::{host_condition, preparation};
use crate::api::{Client, Origin};
use crate::host::{arrival, names};
use crate::kinds::defaults;
use crate::replicas::Errand;
use crate::status::{Result, Status, Subject};
use crate::store::{Change, Image, Key, Revision};

impl Registry {
    /// Runs on the owner of the management API, and returns warnings.
    pub(super) async fn restore(
        self: &Arc<Self>,
        Section { owner, mut image }: Section,
        replace: bool,
    ) -> Result<Vec<String>> {
        let Owner::Tenant { object, record } = owner else { return self.restore_management(&image, replace).await };
        let (management, uid) = (self.management(), record.uid);
        let subject = Subject { group: GROUP, kind: "tenants", name: &record.name };
        let mut tenant = as_new(&object, &record)?;
        let host = self.foundation.host.as_ref();
        let names = names::Tenant { name: &record.name, uid };
        let warnings =
            Vec::from_iter(host.map(|host| host.disown_other_home(names, &mut image)).transpose()?.flatten());
        image.outrun_clients();
        let name = management.store.lock(&Key::new(TENANTS, "", &record.name)).await?;
        if let Some(current) = name.current() {
            if !replace || current.uid().parse() != Ok(uid) || current.meta().is_deleting() {
                return Err(Status::already_exists(subject));
            }
            drop(name);
            self.open(uid).await?;
            // The owner may be another replica, which reads the objects from the log.
            let staged = TenantRecord { uid: Uuid::new_v4(), ..record.clone() };
            let _removed_when_dropped = self.plant(&management, &staged, image).await?;
            self.ask_owner(uid, Errand::Restore { tenant: uid, from: staged.uid }).await?;
            let respecify = |own: &mut Value| {
                let manifests = own["spec"]["manifests"].clone();
                defaults::copy(own, "spec", &tenant);
                defaults::put(own, "spec.manifests", manifests);
            };
            self.edit_tenant(uid, &record.name, "", respecify).await?;
        } else {
            let keys = management.store.lock(&TenantRecord::key(uid)).await?;
            if keys.current().is_some() || uid == management.uid || uid.is_nil() {
                return Err(Status::conflict(subject, "another tenant has its UID"));
            }
            if let Some(host) = host {
                arrival::restored(&mut image)?;
                host_condition::note(&mut tenant, host.trouble().borrow().as_deref());
            }
            let made = vec![Change::put_record(&keys, &record)?, Change::put(&name, &tenant)?];
            let intent = self.plant(&management, &record, image).await?;
            management.store.commit([Change::delete(&intent)].into_iter().chain(made).collect()).await?;
        }
        tracing::info!(tenant = record.name, "restored from a snapshot");
        Ok(warnings)
    }
}

/// The Tenant as this server would have made it just now, so that its `ttl` starts again.
fn as_new(old: &Value, record: &TenantRecord) -> Result<Value> {
    let metadata = json!({
        "name": record.name, "uid": record.uid, "generation": 1, "finalizers": [FINALIZER],
        "creationTimestamp": defaults::timestamp(Timestamp::now()),
    });
    let mut tenant = json!({"apiVersion": API_VERSION, "kind": "Tenant", "metadata": metadata});
    for field in ["metadata.labels", "metadata.annotations", "metadata.managedFields", "spec"] {
        defaults::copy(&mut tenant, field, old);
    }
    preparation::note_new(&mut tenant, preparation::is_unprepared(old));
    kind::check(&tenant).map(|()| tenant)
}

impl Registry {
    /// Runs on the tenant's owner. The tenant keeps its keys, so that what has been revoked stays so, and the records of
    /// what it has on the host.
    pub(super) async fn restore_staged(self: &Arc<Self>, uid: Uuid, from: Uuid) -> Result<()> {
        let deleted = || Status::unavailable("the tenant has been deleted");
        let registry = self.clone();
        let restoring = async move {
            let (management, key) = (registry.management(), TenantRecord::key(uid));
            let record: TenantRecord = management.store.get(&key).ok_or_else(deleted)?.record()?;
            let mut image = registry.store_of(&TenantRecord { uid: from, ..record.clone() }, Hold::Copy).await?.image();
            if image.revision <= Revision::BASE {
                return Err(Status::unavailable("the upload has been dropped; restore again"));
            }
            let overwrite = async {
                let not_being_removed = management.store.lock(&key).await?;
                not_being_removed.current().ok_or_else(deleted)?;
                let store = registry.store_of(&record, Hold::Objects).await?;
                let records = store.image().entries.into_iter();
                image
                    .entries
                    .extend(records.filter(|(_, object)| object.as_ref().is_some_and(|object| object.is_record())));
                if registry.foundation.host.is_some() {
                    arrival::restored(&mut image)?;
                }
                store.overwrite(image).await.map_err(refusal)
            };
            registry.rewrite(uid, overwrite).await
        };
        tokio::spawn(restoring).await.map_err(Status::internal)?
    }

    /// Roles, bindings and the like come back as ordinary writes. The server keeps its own identity.
    async fn restore_management(&self, image: &Image, replace: bool) -> Result<Vec<String>> {
        let (management, mut warnings) = (self.management(), Vec::new());
        let client = Client::new(&management, "lodger", Origin::Tenant);
        let wanted = image.objects().filter(|object| !object.is_record() && object.key().resource() != "events");
        let mut objects: Vec<_> = wanted.filter(|object| !object.meta().is_deleting()).cloned().collect();
        objects.sort_by_key(|object| !object.namespace().is_empty());
        for object in objects {
            let mut value: Value = object.view()?;
            defaults::remove_all(&mut value, "metadata", &["resourceVersion", "uid", "ownerReferences"]);
            let overwrite = |current: &mut Value| {
                current.clone_from(&value);
                Ok(())
            };
            let written = match management.store.get(object.key()) {
                None => client.create(object.key().resource(), value.clone()).await.map(drop),
                Some(current) if replace => client.update(&current, "", overwrite).await.map(drop),
                Some(_) => Ok(()),
            };
            match written {
                Err(status) if status.code >= 500 => return Err(status),
                Err(status) if !status.is_already_exists() => {
                    warnings.push(format!("{}: {}", object.key(), status.message))
                }
                _ => {}
            }
        }
        Ok(warnings)
    }
}
