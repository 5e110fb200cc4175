//! The Secrets that the host's operator makes for a tenant's objects.
//!
//! Each is made under a name that only this tenant's translation leads to, and that is not the name of a copy. So it is
//! known by its name alone, and no host object has two writers. In the tenant it is an ordinary Secret, which goes down
//! again for a pod as any does.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::declaration::{Imports, Rule};
use crate::api::{Client, DeleteOptions, Origin};
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::cache::{Cache, Scope, Sighting};
use crate::host::copies::Copy;
use crate::host::kind::{Api, Kind};
use crate::host::record::{COPIES, Record};
use crate::host::tenant_of;
use crate::host::translate::{data, values_at};
use crate::kinds::defaults;
use crate::kinds::secret::TOKEN_TYPE;
use crate::schema::field::Report;
use crate::status::{Optional, Result, Status, Subject};
use crate::store::{Change, KeyLock, Object};

/// Marks a Secret whose data follows the host's. A tenant that forges it loses only its own Secret.
const MADE_LABEL: &str = "lodger.dev/made-on-host";

pub fn is_made(secret: &Object) -> bool {
    secret.meta().labels.get(MADE_LABEL).is_some()
}

/// Tells of changes to the host's Secrets, if any import needs that. They need not have any label of Lodger's.
pub fn watch_made(
    imports: &Imports,
    namespace: Option<&str>,
    sightings: &mpsc::UnboundedSender<Sighting>,
) -> Option<Arc<Cache>> {
    let selectors = vec![("fieldSelector", "type!=helm.sh/release.v1".to_owned())];
    let scope = Scope { api: Api::SECRETS, namespace: namespace.unwrap_or_default().to_owned(), selectors };
    imports.all().iter().any(|import| import.makes_secrets()).then(|| Cache::hollow(scope, sightings.clone()))
}

impl Copy<'_> {
    /// `is_pinned` says whether a write in flight names the Secret.
    pub(in crate::host) async fn follow_made(&self, lock: KeyLock, record: &Record, is_pinned: bool) -> Result<Next> {
        let (host, store) = (self.host, &self.cluster.store);
        if !is_pinned && !host.is_used_by_import(store, self.source) {
            return Ok(host.remove_copy(self.cluster, self.home, &lock, record).await?.next());
        }
        let makers = host.imports_naming(store, self.source);
        let Some(maker) = makers.iter().find(|maker| !maker.meta().is_deleting()) else { return Ok(Next::Never) };
        let Some(live) = self.live().await? else { return Ok(Next::Never) };
        // The tenant's Secret is locked before any record.
        drop(lock);
        let raised = self.raise(maker, &live).await;
        if let Some(refusal) = raised.as_ref().err().filter(|status| status.code < 500) {
            Recorder::new(self.cluster, "lodger").warning(maker, "SecretNotWritten", refusal).await;
        }
        raised.map(|()| Next::Never)
    }

    /// Gives the host the Secret that the tenant has from an earlier copy, so that a move or a restore loses no key.
    pub(super) async fn put_back(&self) -> Result<()> {
        let lock = self.cluster.store.lock(&self.source.record_key()).await?;
        let own = self.cluster.store.get(&self.source.key()).filter(|own| is_made(own));
        let Some(own) = own else { return Ok(()) };
        if self.live().await?.is_none() {
            let context = self.context()?;
            let mut secret = context.shell(self.source, "");
            data::secret(&context, &own.view()?, &mut secret, &mut Report::default());
            self.put(&lock, &secret, false).await?;
            self.settle(&lock).await?;
        }
        Ok(())
    }

    /// A Secret need not say which installation it belongs to, so it goes with `maker`, a copy that another one has
    /// taken over.
    pub(in crate::host) async fn cede_made(&self, maker: &Value) -> Result<()> {
        let (store, spec) = (&self.cluster.store, maker["spec"].to_string());
        for stored in store.peek_all(COPIES, &self.source.namespace) {
            let source = stored.record::<Record>()?.source;
            if source.kind == Kind::MadeSecret && spec.contains(&Copy { source: &source, ..*self }.host_name()) {
                let lock = store.lock(stored.key()).await?;
                if lock.current().is_some() {
                    store.commit(vec![Change::delete(&lock)]).await?;
                }
                self.host.directory.remove(self.cluster, &source);
            }
        }
        Ok(())
    }

    /// It is written as the operator would write it in a cluster of the tenant's own: through admission and quota.
    async fn raise(&self, maker: &Arc<Object>, live: &Value) -> Result<()> {
        let (key, client) = (self.source.key(), Client::new(self.cluster, "lodger", Origin::Tenant));
        let refuse = |why| Err(Status::forbidden(Subject { group: "", kind: "secrets", name: key.name() }, why));
        if live["type"] == TOKEN_TYPE {
            return refuse("it would hold a token of the host's".to_owned());
        }
        let metadata = self.metadata(maker, live)?;
        let fill = |own: &mut Value| {
            ["type", "data"].iter().for_each(|field| defaults::copy(own, field, live));
            for field in ["labels", "annotations"] {
                let entries = metadata[field].as_object().cloned().unwrap_or_default();
                defaults::merge(&mut own["metadata"], field, entries);
            }
            if let Some(owners) = metadata.get("ownerReferences") {
                defaults::put(own, "metadata.ownerReferences", owners.clone());
            }
            Ok(())
        };
        match self.cluster.store.get(&key) {
            Some(own) if !is_made(&own) => {
                refuse(format!("it exists already; delete it, or give it the label {MADE_LABEL}=true"))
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

    /// Nothing of the host's `metadata` comes up, but for whether the Secret is to go with its maker.
    fn metadata(&self, maker: &Object, live: &Value) -> Result<Value> {
        let (mut metadata, object) = (json!({}), maker.view::<Value>()?);
        if let Some(declaration) = self.host.settings.imports.find(maker.key().resource()) {
            for (field, rule) in [("labels", Rule::SecretLabels), ("annotations", Rule::SecretAnnotations)] {
                let maps = declaration.values(&object, &rule).into_iter().filter_map(Value::as_object);
                defaults::merge(&mut metadata, field, maps.flat_map(Clone::clone));
            }
        }
        defaults::merge(&mut metadata, "labels", [(MADE_LABEL.to_owned(), json!("true"))]);
        let host_name = tenant_of(self.cluster).object(maker.namespace(), maker.name(), "");
        let is_maker = |owner: &&Value| owner["name"] == host_name.as_str() && owner["kind"] == object["kind"];
        if values_at(live, "metadata.ownerReferences").iter().any(is_maker) {
            let (api_version, kind) = (&object["apiVersion"], &object["kind"]);
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": maker.name(), "uid": maker.uid()});
            defaults::push(&mut metadata, "ownerReferences", owner);
        }
        Ok(metadata)
    }
}
