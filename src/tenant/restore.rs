//! Restores a section of a snapshot into a running server.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::hosts::kind::HOSTS;
use super::hosts::{Site, host_named_in};
use super::kind::{self, API_VERSION, FINALIZER, GROUP, TENANTS};
use super::opening::Hold;
use super::planting::refusal;
use super::record::TenantRecord;
use super::registry::Registry;
use super::snapshot::{Owner, Section};
use super::spec::TenantSpec;
use super::{host_condition, import_condition, preparation};
use crate::api::{Client, Origin};
use crate::host::{DEFAULT_HOST, arrival, names};
use crate::kinds::defaults;
use crate::replicas::Errand;
use crate::status::{Result, Status, Subject};
use crate::store::{Change, Image, Key, Object, Revision};

/// An old `ttl` might be up already, and the tenant is not to move unasked.
const KEPT_IN_PLACE: [&str; 4] = ["spec.host", "spec.hostSelector", "spec.manifests", "spec.ttl"];

#[derive(Clone, Copy)]
pub struct Terms {
    pub replace: bool,
    /// Takes what another installation has of the tenant on the host.
    pub take_over: bool,
    /// Only says whether it would be refused, once any namesake has been deleted.
    pub dry_run: bool,
}

impl Registry {
    /// Runs on the owner of the management API, and returns warnings.
    pub(super) async fn restore(
        self: &Arc<Self>,
        Section { owner, mut image }: Section,
        Terms { replace, take_over, dry_run }: Terms,
    ) -> Result<Vec<String>> {
        let (object, record) = match owner {
            Owner::Tenant { object, record } => (object, record),
            Owner::Installation(_) if dry_run => return Ok(Vec::new()),
            Owner::Installation(_) => return self.restore_management(&image, replace).await,
        };
        let (management, uid) = (self.management(), record.uid);
        let subject = Subject { group: GROUP, kind: "tenants", name: &record.name };
        let (mut tenant, hosts) = (as_new(&object, &record)?, &self.foundation.hosts);
        // Without its declaration, an import's objects would be taken over and then removed from the host.
        hosts.default_host().map_or(Ok(()), |host| import_condition::check(Some(host), None, &tenant))?;
        if !take_over {
            self.require_no_other_installation(&record, &tenant).await?;
        }
        image.outrun_clients();
        let name = management.store.lock(&Key::new(TENANTS, "", &record.name)).await?;
        let is_itself = |current: &Arc<Object>| current.uid().parse() == Ok(uid);
        let is_taken =
            uid == management.uid || uid.is_nil() || management.store.peek(&TenantRecord::key(uid)).is_some();
        let warnings = match name.current() {
            Some(_) if !replace => return Err(Status::already_exists(subject)),
            current if is_taken && !current.as_ref().is_some_and(is_itself) => {
                return Err(Status::conflict(subject, "another tenant has its UID"));
            }
            _ if dry_run => return Ok(Vec::new()),
            Some(current) if !is_itself(&current) || current.meta().is_deleting() => {
                return Err(Status::already_exists(subject));
            }
            Some(current) => {
                drop(name);
                let site = self.site(host_named_in(&current.view()?)).await?;
                let warning = disown_other_home(site.as_deref(), &record, &mut image)?;
                let refused = self.restore_in_place(&record, &tenant, image, take_over).await?;
                warning.into_iter().chain(refused).collect()
            }
            None => {
                let mut warnings = Vec::new();
                let held = self.hold_site(&management.store, host_named_in(&tenant)).await?;
                if held.is_none() && host_named_in(&tenant) != DEFAULT_HOST {
                    warnings.push(format!(
                        "this server has no Host {:?}, so it is on the default one",
                        host_named_in(&tenant)
                    ));
                    defaults::remove_all(&mut tenant, "spec", &["host", "hostSelector"]);
                }
                let site = hosts.named(host_named_in(&tenant));
                warnings.extend(disown_other_home(site.as_deref(), &record, &mut image)?);
                arrival::restored(&mut image, site.is_some(), take_over)?;
                if let Some(site) = site {
                    preparation::note_arrival(&mut tenant);
                    host_condition::note(&mut tenant, &site.host);
                }
                let keys = management.store.lock(&TenantRecord::key(uid)).await?;
                if keys.current().is_some() {
                    return Err(Status::conflict(subject, "another tenant has its UID"));
                }
                let made = vec![Change::put_record(&keys, &record)?, Change::put(&name, &tenant)?];
                let intent = self.plant(&management, &record, image).await?;
                management.store.commit([Change::delete(&intent)].into_iter().chain(made).collect()).await?;
                warnings
            }
        };
        tracing::info!(tenant = record.name, "restored from a snapshot");
        Ok(warnings)
    }

    /// Fails if another installation has this tenant on the host that it would get here.
    async fn require_no_other_installation(&self, record: &TenantRecord, tenant: &Value) -> Result<()> {
        let hosts = &self.foundation.hosts;
        let Some(default) = hosts.named(DEFAULT_HOST) else { return Ok(()) };
        let present = self.management().store.get(&Key::new(TENANTS, "", &record.name));
        let present = present.filter(|own| own.uid().parse() == Ok(record.uid)).map(|own| own.view()).transpose()?;
        let site = self.site(host_named_in(present.as_ref().unwrap_or(tenant))).await?.unwrap_or(default.clone());
        let mut held = site.host.held_by_another(names::Tenant { name: &record.name, uid: record.uid }).await?;
        if let Some(export) = TenantSpec::deserialize(&tenant["spec"])?.export_kubeconfig
            && default.host.is_exported_by_another(record.uid, &export).await?
        {
            held.get_or_insert(format!("the Secret {}/{}", export.namespace, export.name));
        }
        held.map_or(Ok(()), |held| {
            let why = format_args!(
                "another installation of Lodger has it on the same host, with {held}; to move it here, with its pods and claims, \
                 add --take-over; to try the snapshot, use a server with no host or another one"
            );
            Err(Status::conflict(Subject { group: GROUP, kind: "tenants", name: &record.name }, why))
        })
    }

    /// Gives a warning if the objects are back and the spec is not.
    async fn restore_in_place(
        self: &Arc<Self>,
        record: &TenantRecord,
        tenant: &Value,
        image: Image,
        take_over: bool,
    ) -> Result<Option<String>> {
        let uid = record.uid;
        self.open(uid).await?;
        // The owner may be another replica, which reads the objects from the log.
        let staged = TenantRecord { uid: Uuid::new_v4(), ..record.clone() };
        let _removed_when_dropped = self.plant(&self.management(), &staged, image).await?;
        self.ask_owner(uid, Errand::Restore { tenant: uid, from: staged.uid, take_over }).await?;
        let respecify = |own: &mut Value| {
            let present = own.clone();
            defaults::copy(own, "spec", tenant);
            KEPT_IN_PLACE.iter().for_each(|field| defaults::copy(own, field, &present));
        };
        let refusal = self.edit_tenant(uid, &record.name, "", respecify).await.err();
        Ok(refusal.map(|status| format!("its objects are back, but it keeps its present spec: {}", status.message)))
    }
}

fn disown_other_home(site: Option<&Site>, record: &TenantRecord, image: &mut Image) -> Result<Option<String>> {
    let names = names::Tenant { name: &record.name, uid: record.uid };
    site.map_or(Ok(None), |site| site.host.disown_other_home(names, image))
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
    pub(super) async fn restore_staged(self: &Arc<Self>, uid: Uuid, from: Uuid, take_over: bool) -> Result<()> {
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
                arrival::restored(&mut image, registry.foundation.hosts.default_host().is_some(), take_over)?;
                store.overwrite(image).await.map_err(refusal)
            };
            registry.rewrite(&*registry.by_uid(uid).ok_or_else(deleted)?, overwrite).await
        };
        tokio::spawn(restoring).await.map_err(Status::internal)?
    }

    /// Roles, bindings and the like come back as ordinary writes. The server keeps its own identity.
    async fn restore_management(&self, image: &Image, replace: bool) -> Result<Vec<String>> {
        let (management, mut warnings) = (self.management(), Vec::new());
        let client = Client::new(&management, "lodger", Origin::Tenant);
        let wanted = image.objects().filter(|object| !object.is_record() && object.key().resource() != "events");
        let mut objects: Vec<_> = wanted.filter(|object| !object.meta().is_deleting()).cloned().collect();
        objects.retain(|object| *object.key() != Key::new(HOSTS, "", DEFAULT_HOST));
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
