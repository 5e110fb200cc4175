//! The Secrets that the host's operator generates for a tenant's objects.
//!
//! Each is made under a name that only this tenant's translation leads to, and that is not the name of a copy. So it is
//! known by its name alone, and no host object has two writers. In the tenant it is an ordinary Secret, which is synced
//! to the host for a pod as any is.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::{Pending, Recorded, RemovalOrder, Strategy, SyncPolicy, lock_recorded};
use crate::api::{Client, DeleteOptions, Origin};
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::object::HostObject;
use crate::host::origin::{GENERATED_LABEL, is_generated};
use crate::host::settings::imports::Rule;
use crate::host::sync::{Syncer, dependencies};
use crate::host::view::meta;
use crate::host::{tenant_of, translate};
use crate::kinds::secret::TOKEN_TYPE;
use crate::schema::field::Report;
use crate::status::{Optional, Result, Status, Subject};
use crate::store::{KeyLock, Object};
use crate::unstructured;

pub struct GeneratedSecrets;

impl Strategy for GeneratedSecrets {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { removal: RemovalOrder::AfterUsers, ..SyncPolicy::default() }
    }

    /// The operator creates it, so it gets only a record.
    fn supply<'a>(&self, _: &'a Syncer, copy: HostObject<'a>, _: &'a Value) -> Pending<'a, ()> {
        Box::pin(async move { lock_recorded(copy).await.map(drop) })
    }

    fn is_needed(&self, copy: HostObject, _: Option<&Value>, is_in_use: bool) -> bool {
        is_in_use
            || dependencies::is_used_by_import(&copy.objects.config.settings.imports, &copy.cluster.store, copy.source)
    }

    fn reconcile<'a>(&self, _: &'a Syncer, copy: HostObject<'a>, lock: KeyLock, _: Recorded<'a>) -> Pending<'a, Next> {
        Box::pin(reconcile(copy, lock))
    }

    fn reconcile_without_object<'a>(&self, copy: HostObject<'a>, lock: KeyLock) -> Pending<'a, Next> {
        Box::pin(reconcile(copy, lock))
    }
}

async fn reconcile(copy: HostObject<'_>, lock: KeyLock) -> Result<Next> {
    let makers = dependencies::imports_naming(&copy.objects.config.settings.imports, &copy.cluster.store, copy.source);
    let Some(maker) = makers.iter().find(|maker| !maker.meta().is_deleting()) else { return Ok(Next::Never) };
    let Some(live) = copy.live().await? else { return Ok(Next::Never) };
    // The tenant's Secret is locked before any record.
    drop(lock);
    let written = write_to_tenant(copy, maker, &live).await;
    if let Some(refusal) = written.as_ref().err().filter(|status| status.code < 500) {
        Recorder::new(copy.cluster, "lodger").warning(maker, "SecretNotWritten", refusal).await;
    }
    written.map(|()| Next::Never)
}

/// Gives the host the Secret that the tenant has from an earlier copy, so that a move or a restore loses no key.
pub async fn put_back(copy: HostObject<'_>) -> Result<()> {
    let lock = copy.lock().await?;
    let own = copy.cluster.store.get(&copy.source.key()).filter(|own| is_generated(own));
    let Some(own) = own else { return Ok(()) };
    if copy.live().await?.is_none() {
        let context = copy.context()?;
        let mut secret = context.skeleton(copy.source, "");
        translate::data::secret(&context, &own.view()?, &mut secret, &mut Report::default());
        copy.put(&lock, &secret, false).await?;
        copy.settle(&lock).await?;
    }
    Ok(())
}

/// It is written as the operator would write it in a cluster of the tenant's own: through admission and quota.
async fn write_to_tenant(copy: HostObject<'_>, maker: &Arc<Object>, live: &Value) -> Result<()> {
    let (key, client) = (copy.source.key(), Client::new(copy.cluster, "lodger", Origin::Tenant));
    let refuse = |why| Err(Status::forbidden(Subject { group: "", kind: "secrets", name: key.name() }, why));
    if live["type"] == TOKEN_TYPE {
        return refuse("it would hold a token of the host's".to_owned());
    }
    let metadata = metadata(copy, maker, live)?;
    let fill = |own: &mut Value| {
        ["type", "data"].iter().for_each(|field| unstructured::copy(own, field, live));
        for field in ["labels", "annotations"] {
            let entries = metadata[field].as_object().cloned().unwrap_or_default();
            unstructured::merge(&mut own["metadata"], field, entries);
        }
        if let Some(owners) = metadata.get("ownerReferences") {
            unstructured::put(own, "metadata.ownerReferences", owners.clone());
        }
        Ok(())
    };
    match copy.cluster.store.get(&key) {
        Some(own) if !is_generated(&own) => {
            refuse(format!("it exists already; delete it, or give it the label {GENERATED_LABEL}=true"))
        }
        Some(own) if own.view::<Value>()?["type"] == live["type"] => client.update(&own, "", fill).await.map(drop),
        // A type cannot change. The deletion has this called again.
        Some(own) => client.delete(&key, &DeleteOptions::only(&own)).await.optional().map(drop),
        None => {
            let mut own = json!({"metadata": {"name": key.name(), "namespace": key.namespace()}});
            fill(&mut own)?;
            client.create(key.resource(), own).await.map(drop)
        }
    }
}

/// Nothing of the host's `metadata` reaches the tenant, but for whether the Secret is to go with its maker.
fn metadata(copy: HostObject<'_>, maker: &Object, live: &Value) -> Result<Value> {
    let (mut metadata, object) = (json!({}), maker.view::<Value>()?);
    if let Some(declaration) = copy.objects.config.settings.imports.find(maker.key().resource()) {
        for (field, rule) in [("labels", Rule::SecretLabels), ("annotations", Rule::SecretAnnotations)] {
            let maps = declaration.values(&object, &rule).into_iter().filter_map(Value::as_object);
            unstructured::merge(&mut metadata, field, maps.flat_map(Clone::clone));
        }
    }
    unstructured::merge(&mut metadata, "labels", [(GENERATED_LABEL.to_owned(), json!("true"))]);
    let host_name = tenant_of(copy.cluster).object(maker.namespace(), maker.name(), "");
    let is_maker = |owner: &OwnerReference| owner.name == host_name.as_str() && object["kind"] == owner.kind;
    if meta(live).owners().iter().any(is_maker) {
        let (api_version, kind) = (&object["apiVersion"], &object["kind"]);
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": maker.name(), "uid": maker.uid()});
        unstructured::push(&mut metadata, "ownerReferences", owner);
    }
    Ok(metadata)
}
