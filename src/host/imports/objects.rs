//! A tenant's objects of an imported resource: their copies, the status that comes back, and their end.

use std::sync::Arc;

use serde_json::Value;

use super::spec::Translator;
use super::{Declaration, is_from_host};
use crate::api::{Client, Cluster, Origin};
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::copies::{Copy, is_deleting};
use crate::host::directory::Interpreter;
use crate::host::kind::Kind;
use crate::host::record::{COPIES, Record, Source};
use crate::host::{Host, through, translate};
use crate::kinds::defaults;
use crate::schema::field::Report;
use crate::status::{Optional, Result, Status};
use crate::store::{Event, Key, KeyLock, Object, Store};

/// Keeps a deleted object in sight for as long as the host's own finalizers keep its copy.
const FINALIZER: &str = "lodger.dev/host-copy";
/// The fields in which operators say which generation a status is about.
const GENERATION_FIELDS: [&str; 2] = ["observedGeneration", "lastGeneration"];
const TEXT_FIELDS: [&str; 2] = ["message", "error"];

/// The object that a record's key stands for, if that is an imported one.
pub fn object_of(record: &Key) -> Option<Key> {
    let (resource, name) = record.name().strip_suffix(':')?.split_once(':')?;
    resource.contains('.').then(|| Key::new(resource, record.namespace(), name))
}

/// The reverse of [`object_of`], which needs no declaration.
pub fn record_of(object: &Key) -> Key {
    Key::new(COPIES, object.namespace(), &format!("{}:{}:", object.resource(), object.name()))
}

/// Gives an object the finalizer, unless it is being deleted.
pub fn hold(object: &mut Value) {
    if !is_deleting(object) && !defaults::each(object, "metadata.finalizers").any(|own| own == FINALIZER) {
        defaults::push(object, "metadata.finalizers", FINALIZER);
    }
}

pub fn let_go(object: &mut Value) {
    defaults::retain(object, "metadata.finalizers", |own| own != FINALIZER);
}

pub fn is_held(object: &Object) -> bool {
    object.meta().finalizers.iter().any(|own| own == FINALIZER)
}

/// The tenant's own finalizers keep the copy too.
fn is_released(object: &Object) -> bool {
    object.meta().is_deleting() && object.meta().finalizers.iter().all(|own| own == FINALIZER)
}

struct Dependencies(Vec<Source>);

fn dependencies(declaration: &Declaration, object: &Object) -> Arc<Dependencies> {
    object.memo(|object| Dependencies(object.view().map(|own| declaration.dependencies(&own)).unwrap_or_default()))
}

impl Host {
    /// The objects that have copies and name this Secret or ConfigMap.
    pub(super) fn imports_naming(&self, store: &Store, source: &Source) -> Vec<Arc<Object>> {
        let mut objects: Vec<_> = copied(store, &source.namespace).iter().filter_map(|key| store.get(key)).collect();
        objects.retain(|object| {
            let declaration = self.settings.imports.find(object.key().resource());
            declaration.is_some_and(|declaration| dependencies(declaration, object).0.contains(source))
        });
        objects
    }

    /// Whether the host's operator may still read or make it. A copy whose object has gone may name anything.
    pub(in crate::host) fn is_used_by_import(&self, store: &Store, source: &Source) -> bool {
        let is_unknown = |key: &Key| store.peek(key).is_none() || self.settings.imports.find(key.resource()).is_none();
        copied(store, &source.namespace).iter().any(is_unknown) || !self.imports_naming(store, source).is_empty()
    }

    /// Names the records that a change in the tenant bears on.
    pub(in crate::host) fn import_changed(&self, store: &Store, event: &Event, wake: &mut dyn FnMut(Key)) {
        let key = &event.key;
        if key.resource() == Kind::Secret.source() {
            let made = Source::new(Kind::MadeSecret, key.namespace(), key.name(), "").record_key();
            store.peek(&made).into_iter().for_each(|_| wake(made.clone()));
        } else if is_from_host(store, key.resource()) {
            wake(record_of(key));
            if let (Some(declaration), Some(old), Some(new)) =
                (self.settings.imports.find(key.resource()), &event.old, &event.new)
                && old.meta().generation != new.meta().generation
            {
                dependencies(declaration, old).0.iter().for_each(|source| wake(source.record_key()));
            }
        }
    }

    /// `key` is the object's, and `lock` its record's. An object may have no record yet: one that was restored, or that
    /// outlasted a time without its import.
    pub(in crate::host) async fn reconcile_import(
        &self,
        cluster: &Arc<Cluster>,
        key: &Key,
        lock: KeyLock,
    ) -> Result<Next> {
        let record = lock.current().map(|record| record.record::<Record>()).transpose()?;
        let (object, home) = (cluster.store.get(key), self.home(cluster)?);
        if let Some(declaration) = self.import_for(cluster, key.resource())
            && let Some(object) = object.as_ref().filter(|object| !is_released(object))
        {
            if record.as_ref().is_some_and(|record| record.kept_off) {
                return Ok(Next::Never);
            }
            let source = Source::of(Kind::Imported(declaration.api), object);
            let copy = Copy { host: self, cluster, home: &home, source: &source };
            // The declaration has moved to another version.
            if let Some(record) = record.filter(|record| record.source != source) {
                self.directory.remove(cluster, &record.source);
                copy.record(&lock, &Record { source: source.clone(), ..record }).await?;
            }
            return copy.follow_import(declaration, lock, object).await.map(|()| Next::Never);
        }
        if let Some(record) = record {
            let next = self.remove_copy(cluster, &home, &lock, &record).await?.next();
            if next != Next::Never {
                return Ok(next);
            }
            self.release_dependencies(cluster, key, object.as_deref());
        }
        drop(lock);
        if let Some(object) = object.filter(|object| is_held(object)) {
            let release = |object: &mut Value| {
                let_go(object);
                defaults::remove(object, "status");
                Ok(())
            };
            client(cluster).update(&object, "", release).await.optional()?;
        }
        Ok(Next::Never)
    }

    fn release_dependencies(&self, cluster: &Arc<Cluster>, key: &Key, object: Option<&Object>) {
        let keys: Vec<_> = match self.settings.imports.find(key.resource()).zip(object) {
            Some((declaration, object)) => dependencies(declaration, object).0.iter().map(Source::record_key).collect(),
            None => {
                let records = cluster.store.peek_all(COPIES, key.namespace());
                let sources = records.iter().filter_map(|record| Some(record.record::<Record>().ok()?.source));
                let named = sources.filter(|source| source.kind.is_on_demand() || source.kind == Kind::MadeSecret);
                named.map(|source| source.record_key()).collect()
            }
        };
        keys.into_iter().for_each(|key| self.wake(cluster, key));
    }
}

/// The keys of the imported objects in a namespace that have a record.
fn copied(store: &Store, namespace: &str) -> Vec<Key> {
    store.peek_all(COPIES, namespace).iter().filter_map(|record| object_of(record.key())).collect()
}

fn client(cluster: &Arc<Cluster>) -> Client {
    Client::new(cluster, "lodger", Origin::Host)
}

impl Copy<'_> {
    /// The host's copy of an imported object. Its labels, annotations, owners and finalizers stay in the tenant.
    pub(in crate::host) fn translate_import(&self, declaration: &Declaration, object: &Value) -> Result<Value> {
        let (published, context) = (self.host.require_fit(declaration.api.storage)?, self.context()?);
        let translator = Translator {
            tenant: context.tenant,
            namespace: context.namespace,
            settings: context.settings,
            isolation: &context.isolation,
        };
        let (mut copy, mut report) =
            (context.shell(self.source, defaults::text(object, "metadata.uid")), Report::default());
        defaults::put(&mut copy, "spec", translator.spec(declaration, published.schema(), object, &mut report));
        translate::conclude(self.source, &report).map(|()| copy)
    }

    async fn follow_import(&self, declaration: &Declaration, lock: KeyLock, object: &Arc<Object>) -> Result<()> {
        let catalog = self.cluster.catalog();
        let resource = catalog.stored(declaration.api.storage);
        let resource = resource.ok_or_else(|| Status::unavailable("the definition is not established"))?;
        // As it reads under today's schema, which is what the host takes.
        let value: Value = resource.load_one(self.cluster, object.clone()).await?.view()?;
        let live = match self.send_import(declaration, lock, object, &value).await {
            Ok(Some(live)) => live,
            Err(refusal) if refusal.code < 500 => return self.disqualify(object, refusal).await,
            other => return other.map(drop),
        };
        let mut status = live["status"].clone();
        let ahead = object.meta().generation - live["metadata"]["generation"].as_i64().unwrap_or(0);
        interpret(&mut status, &self.interpreter(), ahead);
        if value["status"] != status || !is_held(object) {
            let take_over = |own: &mut Value| {
                defaults::put(own, "status", status.clone());
                hold(own);
                Ok(())
            };
            client(self.cluster).update(object, "status", take_over).await.optional()?;
        }
        for source in &dependencies(declaration, object).0 {
            if self.cluster.store.peek(&source.record_key()).is_none() {
                through::supply(Copy { source, ..*self }, &value).await?;
                self.host.wake(self.cluster, source.record_key());
            }
        }
        Ok(())
    }

    /// Gives the copy, or nothing if the object has changed meanwhile. It gives up the lock, as mirroring writes the
    /// tenant's object, whose lock comes first.
    async fn send_import(
        &self,
        declaration: &Declaration,
        mut lock: KeyLock,
        object: &Object,
        value: &Value,
    ) -> Result<Option<Value>> {
        self.translate_import(declaration, value)?;
        if self.live().await?.is_none() {
            // The record keeps what the object names on the host, where the operator is to find it at its first look.
            if lock.current().is_none() {
                self.record(&lock, &Record::settled(self.source)).await?;
            }
            drop(lock);
            for source in &dependencies(declaration, object).0 {
                through::supply(Copy { source, ..*self }, value).await?;
                if source.kind == Kind::MadeSecret && declaration.resumes_secrets {
                    Copy { source, ..*self }.put_back().await?;
                }
            }
            lock = self.cluster.store.lock(&self.source.record_key()).await?;
            if self.cluster.store.get(object.key()).is_none_or(|now| now.revision() != object.revision()) {
                return Ok(None);
            }
        }
        self.bring_up_to_date(&lock, value).await
    }

    /// An object that the host does not have must not go on saying that it is ready.
    async fn disqualify(&self, object: &Arc<Object>, refusal: Status) -> Result<()> {
        if self.live().await?.is_none() {
            Recorder::new(self.cluster, "lodger").warning(object, "FailedCreate", &refusal.message).await;
        }
        self.withdraw(object, &refusal).await?;
        let forget = |own: &mut Value| {
            defaults::remove(own, "status");
            Ok(())
        };
        client(self.cluster).update(object, "status", forget).await.optional()?;
        Err(refusal)
    }
}

/// Puts a status into the tenant's names and generations. The tenant's generation is `ahead` of the copy's.
fn interpret(status: &mut Value, interpreter: &Interpreter, ahead: i64) {
    match status {
        Value::Array(items) => items.iter_mut().for_each(|item| interpret(item, interpreter, ahead)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match (field.as_str(), field.as_i64()) {
                    (Some(text), _) if TEXT_FIELDS.contains(&name.as_str()) => *field = interpreter.text(text).into(),
                    (_, Some(seen @ 1..)) if GENERATION_FIELDS.contains(&name.as_str()) => {
                        *field = seen.saturating_add(ahead).max(0).into();
                    }
                    _ => interpret(field, interpreter, ahead),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn records_are_pinned() {
        let api = json!({"resource": "kites.example.com", "version": "v1", "kind": "Kite"});
        for (kind, uid, key) in [
            (json!("Pod"), "1", "Pod:a.b:1"),
            (json!("Secret"), "", "Secret:a.b:"),
            (json!("MadeSecret"), "made", "MadeSecret:a.b:made"),
            (json!({"Imported": api}), "", "kites.example.com:a.b:"),
        ] {
            let stored = json!({"kind": kind, "namespace": "shop", "name": "a.b", "uid": uid});
            let record: Record = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!((json!(record), record.source.record_key().name()), (stored, key));
            assert_eq!(Source::new(record.source.kind, "shop", "a.b", "1"), record.source);
            let object = kind.is_object().then(|| record.source.key());
            assert_eq!(object_of(&record.source.record_key()), object);
            assert!(object.is_none_or(|object| record_of(&object) == record.source.record_key()));
        }
    }
}
