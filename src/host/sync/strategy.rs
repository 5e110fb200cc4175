//! What differs between the kinds that are synced to the host. The defaults are what most kinds do.

mod claim;
mod data;
mod generated_secret;
pub mod imported;
mod ingress;
mod network;
pub mod pod;
mod tokens;

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;

use super::{Syncer, annotations, dependencies, tenant_policies};
use crate::cluster::Warnings;
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::kind::Kind;
use crate::host::object::HostObject;
use crate::host::record::images::Rewrites;
use crate::host::record::{Source, SyncRecord};
use crate::host::settings::Imports;
use crate::host::view::{LoadBalanced, meta};
use crate::host::{mirror, translate};
use crate::status::{Result, Status};
use crate::store::{Change, Event, Key, KeyLock, Object, Store};
use crate::unstructured;

pub fn of(kind: Kind) -> &'static dyn Strategy {
    match kind {
        Kind::Pod => &pod::Pods,
        Kind::Tokens => &tokens::TokenSecrets,
        Kind::ConfigMap | Kind::Secret => &data::OnDemand,
        Kind::Service => &network::Services,
        Kind::EndpointSlice => &network::EndpointSlices,
        Kind::NetworkPolicy => &network::NetworkPolicies,
        Kind::Claim => &claim::Claims,
        Kind::Ingress => &ingress::Ingresses,
        Kind::Budget => &Plain(RemovalOrder::First),
        Kind::Fence | Kind::Quota => &Plain(RemovalOrder::Last),
        Kind::Imported(_) => &imported::ImportedObjects,
        Kind::MadeSecret => &generated_secret::GeneratedSecrets,
    }
}

/// When a kind's objects are removed, as a tenant leaves the host.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemovalOrder {
    #[default]
    First,
    /// An operator may need its Secrets to finalize an object, and may make them again until it has.
    AfterUsers,
    /// The fence stands until the last pod has gone.
    Last,
}

#[derive(Default)]
pub struct SyncPolicy {
    pub removal: RemovalOrder,
    /// Whether a copy is removed when its update is refused. One that opens a way to the tenant's pods, or sets an
    /// operator to work, may hold what has been taken back.
    pub is_withdrawn_if_refused: bool,
    /// Whether a copy can lead traffic from outside the host to the tenant's pods.
    pub exposes_pods: bool,
}

/// A tenant's create or update, on its way to the host.
pub struct PendingWrite<'a> {
    pub old: Option<Value>,
    pub new: &'a mut Value,
    pub is_status: bool,
    pub has_record: bool,
    pub dry_run: bool,
    pub warnings: &'a Warnings,
    /// Further changes for the tenant's commit, and what is held until that is over.
    pub also: &'a mut Vec<Change>,
    pub held: &'a mut Vec<Box<dyn Send + Sync>>,
    /// Every copy that the write may have made, to be removed if it is refused.
    pub touched: &'a mut Vec<Source>,
}

/// A record, and the tenant's object that it is for.
#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    pub record: &'a SyncRecord,
    pub object: &'a Arc<Object>,
    pub value: &'a Value,
}

type Pending<'a, T> = BoxFuture<'a, Result<T>>;

fn done<'a>() -> Pending<'a, ()> {
    Box::pin(std::future::ready(Ok(())))
}

/// A `lock` is that of the copy's record. Writing the tenant's object takes a lock that comes before it, so a method that
/// mirrors anything drops it first.
pub trait Strategy: Sync {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy::default()
    }

    /// Whether a write concerns the host at all. It may refuse one that does not.
    fn sends(&self, _source: &Source, _write: &PendingWrite) -> Result<bool> {
        Ok(true)
    }

    /// Whether the tenant's object is to have a copy.
    fn has_copy(&self, copy: HostObject, object: &Value) -> bool {
        translate::goes_to_host(copy.source.kind, object)
    }

    /// Refuses a write to the parts of the status that the host reports.
    fn validate_status<'a>(&self, _copy: HostObject<'a>, _old: &'a Value, _new: &'a Value) -> Pending<'a, ()> {
        done()
    }

    /// Waits for what a translation depends on.
    fn before_translation<'a>(&self, _sync: &'a Syncer, _copy: HostObject<'a>) -> Pending<'a, ()> {
        done()
    }

    /// Comes when the reconciler finds that a stored object may no longer go to the host.
    fn translation_refused<'a>(&self, _copy: HostObject<'a>) -> Pending<'a, ()> {
        done()
    }

    /// Sends a tenant's write to the host.
    fn write<'a>(&self, sync: &'a Syncer, copy: HostObject<'a>, write: PendingWrite<'a>) -> Pending<'a, ()> {
        Box::pin(write_plain(sync, copy, write))
    }

    /// Puts on the host a copy that `user`'s copy names. One whose object does not exist yet gets only a record, which has
    /// it copied when it comes.
    fn supply<'a>(&self, sync: &'a Syncer, copy: HostObject<'a>, _user: &'a Value) -> Pending<'a, ()> {
        Box::pin(async move {
            let lock = lock_recorded(copy).await?;
            match copy.cluster.store.get(&copy.source.key()) {
                Some(object) => bring_up_to_date(sync, copy, &lock, &object.view()?).await.map(drop),
                None => Ok(()),
            }
        })
    }

    /// Names the further records that a change to a tenant's object of this kind bears on.
    fn changed(&self, _imports: &Imports, _store: &Store, _event: &Event, _wake: &mut dyn FnMut(Key)) {}

    /// Whether the record is to stay. A copy `is_in_use` while a write in flight relies on it.
    fn is_needed(&self, copy: HostObject, object: Option<&Value>, _is_in_use: bool) -> bool {
        object.is_some_and(|object| self.has_copy(copy, object))
    }

    /// Removes a copy that is not needed, and then its record.
    fn remove<'a>(
        &self,
        _sync: &'a Syncer,
        copy: HostObject<'a>,
        lock: KeyLock,
        record: &'a SyncRecord,
        _object: Option<Arc<Object>>,
    ) -> Pending<'a, Next> {
        Box::pin(async move { Ok(copy.remove(&lock, record).await?.next()) })
    }

    /// Brings a needed copy up to date, and mirrors what the host reports.
    fn reconcile<'a>(
        &self,
        sync: &'a Syncer,
        copy: HostObject<'a>,
        lock: KeyLock,
        recorded: Recorded<'a>,
    ) -> Pending<'a, Next> {
        Box::pin(async move {
            let live = bring_up_to_date(sync, copy, &lock, recorded.value).await;
            finish_reconcile(copy, lock, recorded, live).await
        })
    }

    /// For a record that is needed although the tenant has no such object.
    fn reconcile_without_object<'a>(&self, _copy: HostObject<'a>, _lock: KeyLock) -> Pending<'a, Next> {
        Box::pin(std::future::ready(Ok(Next::Never)))
    }
}

/// For a kind that needs nothing of its own.
struct Plain(RemovalOrder);

impl Strategy for Plain {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { removal: self.0, ..SyncPolicy::default() }
    }
}

impl PendingWrite<'_> {
    fn keeps(&self, field: &str) -> bool {
        self.old.as_ref().is_some_and(|old| unstructured::get(old, field) == unstructured::get(self.new, field))
    }

    /// Whether it leaves alone all that a copy is made from.
    fn keeps_content(&self, kind: Kind) -> bool {
        let fields = ["metadata.labels", "metadata.annotations", "spec"].iter().chain(kind.owned());
        fields.into_iter().all(|field| self.keeps(field))
    }

    fn check_annotations(&self, copy: HostObject) -> Result<()> {
        // A change to the spec of an Ingress or a Service can open more than was open without its annotations.
        let may_open_more = of(copy.source.kind).policy().exposes_pods && !self.keeps("spec");
        annotations::check_added(copy, self.new, self.old.as_ref().filter(|_| self.has_record && !may_open_more))
    }

    /// Makes the checks that come before a translation, and says whether there is anything to send.
    async fn validate(&self, copy: HostObject<'_>) -> Result<bool> {
        let strategy = of(copy.source.kind);
        if !strategy.has_copy(copy, self.new) {
            return Ok(false);
        }
        if let Some(old) = self.old.as_ref().filter(|_| self.is_status) {
            strategy.validate_status(copy, old, self.new).await?;
        }
        // Deleting an object, and taking its finalizers off, work while the host is down.
        if (self.is_status || meta(self.new).is_deleting()) && self.keeps_content(copy.source.kind) {
            return Ok(false);
        }
        self.check_annotations(copy).map(|()| true)
    }

    /// Puts on the host what must be there before the copy: the tenant's policies, what the copy names, and `further`.
    async fn supply_dependencies(
        &mut self,
        sync: &Syncer,
        copy: HostObject<'_>,
        further: Option<Source>,
    ) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        if !self.has_record {
            tenant_policies::ensure_for(sync, copy).await?;
        }
        let mut needed =
            dependencies::of_value(&copy.objects.config.settings.imports, copy.source.kind.source(), self.new);
        needed.extend(further);
        self.held.extend(needed.iter().map(|needed| Box::new(sync.in_use.guard(copy.cluster, needed)) as _));
        self.touched.extend(needed.iter().cloned());
        let supplies =
            needed.iter().map(|source| of(source.kind).supply(sync, HostObject { source, ..copy }, self.new));
        futures::future::join_all(supplies).await.into_iter().collect()
    }

    /// Takes the lock of the copy's record, and has it held until the tenant's commit is over.
    async fn lock(&mut self, sync: &Syncer, copy: HostObject<'_>) -> Result<KeyLock> {
        let lock = copy.lock().await?;
        self.touched.push(copy.source.clone());
        self.held.push(Box::new((lock.clone(), sync.in_use.guard(copy.cluster, copy.source))));
        Ok(lock)
    }

    /// Takes in what the host has assigned. If the copy was `created`, the tenant's commit settles its intent.
    fn accept(&mut self, source: &Source, lock: &KeyLock, live: &Value, created: bool) -> Result<()> {
        source.kind.assigned().iter().for_each(|field| unstructured::copy(self.new, field, live));
        if created {
            let settled = SyncRecord { images: Rewrites::between(self.new, live), ..SyncRecord::settled(source) };
            self.also.push(Change::put_record(lock, &settled)?);
        }
        Ok(())
    }
}

async fn write_plain(sync: &Syncer, copy: HostObject<'_>, mut write: PendingWrite<'_>) -> Result<()> {
    if !write.validate(copy).await? {
        return Ok(());
    }
    of(copy.source.kind).before_translation(sync, copy).await?;
    let Some(mut wanted) = copy.translate(write.new)? else { return Ok(()) };
    annotations::guard_withheld(copy, write.new, &mut wanted).await?;
    write.supply_dependencies(sync, copy, None).await?;
    let lock = write.lock(sync, copy).await?;
    let (live, created) = copy.put(&lock, &wanted, write.dry_run).await?;
    write.accept(copy.source, &lock, &live, created)
}

/// Takes the lock of a copy's record, and makes the record if there is none.
async fn lock_recorded(copy: HostObject<'_>) -> Result<KeyLock> {
    let lock = copy.lock().await?;
    if lock.current().is_none() {
        copy.record(&lock, &SyncRecord::settled(copy.source)).await?;
    }
    Ok(lock)
}

/// Makes the host object a translation of the tenant's, and returns it.
async fn bring_up_to_date(
    sync: &Syncer,
    copy: HostObject<'_>,
    lock: &KeyLock,
    object: &Value,
) -> Result<Option<Value>> {
    let strategy = of(copy.source.kind);
    strategy.before_translation(sync, copy).await?;
    let mut wanted = match copy.translate(object) {
        Ok(Some(wanted)) => wanted,
        Ok(None) => return Ok(None),
        Err(refusal) => return strategy.translation_refused(copy).await.and(Err(refusal)),
    };
    annotations::guard_withheld(copy, object, &mut wanted).await?;
    let (live, _) = copy.put(lock, &wanted, false).await?;
    if SyncRecord::under(lock)?.is_some_and(|record| record.unsettled_since.is_some()) {
        copy.settle(lock).await?;
    }
    Ok(Some(live))
}

/// Tells the tenant what came of [`bring_up_to_date`].
async fn finish_reconcile(
    copy: HostObject<'_>,
    lock: KeyLock,
    recorded: Recorded<'_>,
    live: Result<Option<Value>>,
) -> Result<Next> {
    let Recorded { record, object, value } = recorded;
    drop(lock);
    let live = match live {
        Ok(Some(live)) => live,
        Ok(None) => return Ok(Next::Never),
        Err(status) => return withdraw(copy, object, &status).await.and(Err(status)),
    };
    mirror::reported(copy.messages(), object, &live, record.pending_create).await?;
    annotations::report_withheld(copy, object, value, &live).await?;
    if record.pending_create {
        let lock = copy.lock().await?;
        if let Some(record) = SyncRecord::under(&lock)? {
            copy.amend(&lock, &SyncRecord { pending_create: false, ..record }).await?;
        }
    }
    Ok(Next::Never)
}

/// Removes a copy whose update has been refused, if its kind's policy says so. The tenant keeps its object, and is told.
async fn withdraw(copy: HostObject<'_>, object: &Arc<Object>, refusal: &Status) -> Result<()> {
    if !of(copy.source.kind).policy().is_withdrawn_if_refused || refusal.code >= 500 {
        return Ok(());
    }
    let lock = copy.lock().await?;
    let is_current = copy.cluster.store.get(object.key()).is_some_and(|now| now.revision() == object.revision());
    let Some(live) = copy.live().await?.filter(|_| is_current) else { return Ok(()) };
    copy.delete(&live, None).await?;
    drop(lock);
    let message = format!("Removed from the host: {}", refusal.message);
    Recorder::new(copy.cluster, "lodger").warning(object, "Withdrawn", message).await;
    Ok(())
}

/// The host's controller decides the addresses of a Service or an Ingress, once it has given it any.
async fn validate_addresses(copy: HostObject<'_>, old: &Value, new: &Value) -> Result<()> {
    let written = LoadBalanced::addresses_of(new);
    if LoadBalanced::addresses_of(old) == written {
        return Ok(());
    }
    let given = LoadBalanced::addresses_of(&copy.live().await?.unwrap_or_default());
    if given.is_empty() || given == written {
        return Ok(());
    }
    Err(copy.source.forbidden(
        "a controller on the shared host has given it its addresses; for a controller of your own, give an Ingress an \
         IngressClass that you have made, and a Service a loadBalancerClass",
    ))
}
