//! A tenant's objects of an imported resource: their copies, the status that comes back, and their end.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Pending, PendingWrite, Strategy, SyncPolicy, bring_up_to_date, done, generated_secret, withdraw, write_plain,
};
use crate::cluster::Cluster;
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::finalizer;
use crate::host::imports::declaration_for;
use crate::host::kind::Kind;
use crate::host::messages::MessageTranslator;
use crate::host::object::HostObject;
use crate::host::origin::{is_imported, mirror_client};
use crate::host::record::{COPIES, Source, SyncRecord, keys};
use crate::host::settings::Imports;
use crate::host::settings::imports::Declaration;
use crate::host::sync::{Syncer, dependencies, strategy};
use crate::host::view::meta;
use crate::status::{Optional, Result, Status};
use crate::store::{Event, Key, KeyLock, Object, Store};
use crate::unstructured;

/// The fields in which operators say which generation a status is about.
const GENERATION_FIELDS: [&str; 2] = ["observedGeneration", "lastGeneration"];
const TEXT_FIELDS: [&str; 2] = ["message", "error"];

pub struct ImportedObjects;

/// The reconciler calls [`reconcile`] instead of the trait's methods, as an imported object may have no record yet.
impl Strategy for ImportedObjects {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { is_withdrawn_if_refused: true, ..SyncPolicy::default() }
    }

    fn validate_status<'a>(&self, copy: HostObject<'a>, old: &'a Value, new: &'a Value) -> Pending<'a, ()> {
        let why = "its status is written by an operator on the shared host; change its spec";
        let is_kept = unstructured::get(old, "status") == unstructured::get(new, "status");
        Box::pin(std::future::ready(if is_kept { Ok(()) } else { Err(copy.source.forbidden(why)) }))
    }

    fn write<'a>(&self, sync: &'a Syncer, copy: HostObject<'a>, write: PendingWrite<'a>) -> Pending<'a, ()> {
        // An object can be deleted while the host is down, and when its spec is no longer allowed.
        if meta(write.new).is_deleting() && !write.is_status {
            done()
        } else {
            Box::pin(write_plain(sync, copy, write))
        }
    }
}

/// Names the records that a change in the tenant bears on.
pub fn changed(imports: &Imports, store: &Store, event: &Event, wake: &mut dyn FnMut(Key)) {
    let key = &event.key;
    if key.resource() == Kind::Secret.source() {
        let made = Source::new(Kind::MadeSecret, key.namespace(), key.name(), "").record_key();
        store.peek(&made).into_iter().for_each(|_| wake(made.clone()));
    } else if is_imported(store, key.resource()) {
        wake(keys::of_imported(key));
        if let (Some(_), Some(old), Some(new)) = (imports.find(key.resource()), &event.old, &event.new)
            && old.meta().generation != new.meta().generation
        {
            dependencies::of(imports, old).0.iter().for_each(|source| wake(source.record_key()));
        }
    }
}

/// `key` is the object's, and `lock` its record's. An object may have no record yet: one that was restored, or that
/// outlasted a time without its import.
pub async fn reconcile(sync: &Syncer, cluster: &Arc<Cluster>, key: &Key, lock: KeyLock) -> Result<Next> {
    let record = lock.current().map(|record| record.record::<SyncRecord>()).transpose()?;
    let (object, host_namespace) = (cluster.store.get(key), sync.objects.config.namespace_of(cluster)?);
    if let Some(declaration) = declaration_for(&sync.objects.config.settings.imports, cluster, key.resource())
        && let Some(object) = object.as_ref().filter(|object| !finalizer::is_last(object))
    {
        if record.as_ref().is_some_and(|record| record.kept_off) {
            return Ok(Next::Never);
        }
        let source = Source::of(Kind::Imported(declaration.api), object);
        let copy = sync.objects.get(cluster, &host_namespace, &source);
        // The declaration has moved to another version.
        if let Some(record) = record.filter(|record| record.source != source) {
            sync.objects.directory.remove(cluster, &record.source);
            copy.record(&lock, &SyncRecord { source: source.clone(), ..record }).await?;
        }
        return reconcile_copy(sync, copy, declaration, lock, object).await.map(|()| Next::Never);
    }
    if let Some(record) = record {
        let next = sync.objects.get(cluster, &host_namespace, &record.source).remove(&lock, &record).await?.next();
        if next != Next::Never {
            return Ok(next);
        }
        release_dependencies(sync, cluster, key, object.as_deref());
    }
    drop(lock);
    if let Some(object) = object.filter(|object| finalizer::is_on(object)) {
        let release = |object: &mut Value| {
            finalizer::remove(object);
            unstructured::remove(object, "status");
            Ok(())
        };
        mirror_client(cluster).update(&object, "", release).await.optional()?;
    }
    Ok(Next::Never)
}

fn release_dependencies(sync: &Syncer, cluster: &Arc<Cluster>, key: &Key, object: Option<&Object>) {
    let imports = &sync.objects.config.settings.imports;
    let keys: Vec<_> = match object.filter(|_| imports.find(key.resource()).is_some()) {
        Some(object) => dependencies::of(imports, object).0.iter().map(Source::record_key).collect(),
        None => {
            let records = cluster.store.peek_all(COPIES, key.namespace());
            let sources = records.iter().filter_map(|record| Some(record.record::<SyncRecord>().ok()?.source));
            let named = sources.filter(|source| source.kind.is_on_demand() || source.kind == Kind::MadeSecret);
            named.map(|source| source.record_key()).collect()
        }
    };
    keys.into_iter().for_each(|key| sync.queues.reconciler.wake(cluster, key));
}

async fn reconcile_copy(
    sync: &Syncer,
    copy: HostObject<'_>,
    declaration: &Declaration,
    lock: KeyLock,
    object: &Arc<Object>,
) -> Result<()> {
    let catalog = copy.cluster.catalog();
    let resource = catalog.stored(declaration.api.storage);
    let resource = resource.ok_or_else(|| Status::unavailable("the definition is not established"))?;
    // As it reads under today's schema, which is what the host takes.
    let value: Value = resource.load_one(copy.cluster, object.clone()).await?.view()?;
    let live = match send(sync, copy, declaration, lock, object, &value).await {
        Ok(Some(live)) => live,
        Err(refusal) if refusal.code < 500 => return clear_status(copy, object, refusal).await,
        other => return other.map(drop),
    };
    let mut status = live["status"].clone();
    let ahead = object.meta().generation - meta(&live).generation().unwrap_or(0);
    interpret(&mut status, &copy.messages(), ahead);
    if value["status"] != status || !finalizer::is_on(object) {
        let take_over = |own: &mut Value| {
            unstructured::put(own, "status", status.clone());
            finalizer::add(own);
            Ok(())
        };
        mirror_client(copy.cluster).update(object, "status", take_over).await.optional()?;
    }
    for source in &dependencies::of(&copy.objects.config.settings.imports, object).0 {
        if copy.cluster.store.peek(&source.record_key()).is_none() {
            strategy::of(source.kind).supply(sync, HostObject { source, ..copy }, &value).await?;
            sync.queues.reconciler.wake(copy.cluster, source.record_key());
        }
    }
    Ok(())
}

/// Gives the copy, or nothing if the object has changed meanwhile. It gives up the lock, as mirroring writes the
/// tenant's object, whose lock comes first.
async fn send(
    sync: &Syncer,
    copy: HostObject<'_>,
    declaration: &Declaration,
    mut lock: KeyLock,
    object: &Object,
    value: &Value,
) -> Result<Option<Value>> {
    copy.translate(value)?;
    if copy.live().await?.is_none() {
        // The record keeps what the object names on the host, where the operator is to find it when it first reconciles.
        if lock.current().is_none() {
            copy.record(&lock, &SyncRecord::settled(copy.source)).await?;
        }
        drop(lock);
        for source in &dependencies::of(&copy.objects.config.settings.imports, object).0 {
            strategy::of(source.kind).supply(sync, HostObject { source, ..copy }, value).await?;
            if source.kind == Kind::MadeSecret && declaration.resumes_secrets {
                generated_secret::put_back(HostObject { source, ..copy }).await?;
            }
        }
        lock = copy.lock().await?;
        if copy.cluster.store.get(object.key()).is_none_or(|now| now.revision() != object.revision()) {
            return Ok(None);
        }
    }
    bring_up_to_date(sync, copy, &lock, value).await
}

/// An object that the host does not have must not go on saying that it is ready.
async fn clear_status(copy: HostObject<'_>, object: &Arc<Object>, refusal: Status) -> Result<()> {
    if copy.live().await?.is_none() {
        Recorder::new(copy.cluster, "lodger").warning(object, "FailedCreate", &refusal.message).await;
    }
    withdraw(copy, object, &refusal).await?;
    let forget = |own: &mut Value| {
        unstructured::remove(own, "status");
        Ok(())
    };
    mirror_client(copy.cluster).update(object, "status", forget).await.optional()?;
    Err(refusal)
}

/// Puts a status into the tenant's names and generations. The tenant's generation is `ahead` of the copy's.
fn interpret(status: &mut Value, messages: &MessageTranslator, ahead: i64) {
    match status {
        Value::Array(items) => items.iter_mut().for_each(|item| interpret(item, messages, ahead)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match (field.as_str(), field.as_i64()) {
                    (Some(text), _) if TEXT_FIELDS.contains(&name.as_str()) => *field = messages.text(text).into(),
                    (_, Some(seen @ 1..)) if GENERATION_FIELDS.contains(&name.as_str()) => {
                        *field = seen.saturating_add(ahead).max(0).into();
                    }
                    _ => interpret(field, messages, ahead),
                }
            }
        }
        _ => {}
    }
}
