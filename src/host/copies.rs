//! Creating, changing and removing one host object. Callers hold the lock of its record.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::cache::Cache;
use super::client::{HostError, MERGE_PATCH};
use super::directory::Interpreter;
use super::kind::Kind;
use super::reconcile::AWAIT_DELETION;
use super::record::{Record, Source};
use super::translate::{self, Context};
use super::{Host, imports, ingress_class, names, tenant_of};
use crate::api::Cluster;
use crate::controllers::Next;
use crate::kinds::defaults;
use crate::schema::field::Report;
use crate::status::{Result, Status};
use crate::store::log::LogError;
use crate::store::{Change, CommitError, KeyLock};

/// The host gives up on a request after a minute, so a create that has not shown by then never will.
const LATE_CREATE_TIME: SignedDuration = SignedDuration::from_secs(65);
/// For what the host is about to do: give a new namespace its service account, or finish deleting a namesake.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
const BRIEF_WAITS: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Done,
    /// The host has been asked.
    Asked,
    /// Nothing is there, but a create may still arrive for this long.
    Uncertain(Duration),
}

impl Removal {
    /// When the record needs another look.
    pub fn next(self) -> Next {
        match self {
            Self::Uncertain(wait) => Next::After(wait),
            Self::Asked => AWAIT_DELETION,
            Self::Done => Next::Never,
        }
    }
}

/// One host object, and whose it is.
#[derive(Clone, Copy)]
pub struct Copy<'a> {
    pub host: &'a Host,
    pub cluster: &'a Arc<Cluster>,
    pub home: &'a str,
    pub source: &'a Source,
}

impl<'a> Copy<'a> {
    pub fn context(&self) -> Result<Context<'a>> {
        self.host.context(self.cluster, self.home, &self.source.namespace)
    }

    pub fn interpreter(&self) -> Interpreter<'a> {
        Interpreter { host: self.host, cluster: self.cluster, home: self.home, source: self.source }
    }

    /// What the host should hold for the tenant's object, or nothing if that stays off the host.
    pub fn translate(&self, object: &Value) -> Result<Option<Value>> {
        match self.host.settings.imports.find(self.source.kind.source()) {
            Some(declaration) => self.translate_import(declaration, object).map(Some),
            None => translate::translate(&self.context()?, self.source, object),
        }
    }

    /// Whether the tenant's object is to have a copy.
    pub fn goes_to_host(&self, object: &Value) -> bool {
        translate::goes_to_host(self.source.kind, object)
            && !(self.source.kind == Kind::Ingress
                && ingress_class::of(object).is_tenants_own(|key| self.cluster.store.peek(key)))
    }

    /// What the copy of the tenant's object names.
    pub fn dependencies(&self, object: &Value) -> Vec<Source> {
        match self.host.settings.imports.find(self.source.kind.source()) {
            Some(declaration) => declaration.dependencies(object),
            None => translate::dependencies(self.source.kind, object),
        }
    }

    /// None holds what an operator has made, or the objects of an import that has left the config.
    fn cache(&self) -> Option<&'a Arc<Cache>> {
        self.host.cache(self.source.kind.api()).ok().filter(|_| self.source.kind != Kind::MadeSecret)
    }

    pub fn host_name(&self) -> String {
        self.source.host_name(tenant_of(self.cluster)).to_string()
    }

    pub fn path(&self) -> String {
        self.source.kind.api().path(self.home, &self.host_name())
    }

    fn failure(&self, error: HostError) -> Status {
        self.interpreter().status(error.into())
    }

    /// The object as the host has it. It fails if the tenant has been restored elsewhere, and the object went with it.
    pub async fn live(&self) -> Result<Option<Value>> {
        let found = self.find().await?;
        if found.as_ref().is_some_and(|found| self.host.is_anothers(found)) {
            let why = format!("the host's copy of {:?} belongs to another installation of Lodger", self.source.name);
            return Err(Status::unavailable(why).retry_after(1));
        }
        Ok(found)
    }

    /// The cache is trusted for what it holds, but only the host can say that something is not there.
    pub async fn find(&self) -> Result<Option<Value>> {
        let Some(cache) = self.cache() else { return self.fetch().await };
        match cache.is_current().await.then(|| cache.get(self.home, &self.host_name())).flatten() {
            Some(cached) => Ok(Some(cached)),
            None => self.fetch().await,
        }
    }

    /// The cache is told, or an object that went before its next list would go unnoticed.
    pub async fn fetch(&self) -> Result<Option<Value>> {
        let (client, kind) = (&self.host.client, self.source.kind);
        let fetched = match client.get(&self.path()).await {
            // An object goes with its definition.
            Err(error) if error.code() == Some(404) && matches!(kind, Kind::Imported(_)) => {
                imports::listing(client, kind.api()).await.and_then(|listed| listed.map_or(Ok(None), |_| Err(error)))
            }
            fetched => fetched,
        };
        Ok(fetched.map_err(|error| self.failure(error))?.map(|object| self.note(object, false)))
    }

    fn note(&self, object: Value, dry_run: bool) -> Value {
        if let Some(cache) = self.cache().filter(|_| !dry_run && !self.host.is_anothers(&object)) {
            cache.note(&object);
        }
        object
    }

    /// Commits the intent to create the object.
    pub async fn intend(&self, lock: &KeyLock) -> Result<()> {
        self.record(lock, &Record::intent(self.source).after(lock)?).await
    }

    pub async fn record(&self, lock: &KeyLock, record: &Record) -> Result<()> {
        self.host.pin_home(self.cluster).await?;
        self.host.directory.add(self.cluster, self.source);
        self.cluster.store.commit(vec![Change::put_record(lock, record)?]).await?;
        // Removing a tenant closes it and then reads its records, so it has either seen this one or been seen here.
        if self.cluster.closed.is_cancelled() {
            return Err(Status::unavailable("the tenant is closed").retry_after(1));
        }
        Ok(())
    }

    /// Creates the object after its intent. The caller settles the intent, unless the host has clearly not done it.
    pub async fn create(&self, lock: &KeyLock, wanted: &Value, dry_run: bool) -> Result<Value> {
        if !dry_run {
            self.intend(lock).await?;
        }
        let collection = self.source.kind.api().path(self.home, "");
        let mut waits = 0;
        let refusal = loop {
            waits += 1;
            require_held(self.cluster)?;
            let (awaits_account, status) = match self.host.client.create(&collection, wanted, dry_run).await {
                Ok(created) => return Ok(self.note(created, dry_run)),
                Err(unknown @ HostError::Unknown(_)) => return Err(self.failure(unknown)),
                Err(error) => (error.awaits_account(), Status::from(error)),
            };
            let lacks_home =
                status.is_not_found() && status.details.as_ref().is_some_and(|details| details.kind == "namespaces");
            if lacks_home && waits < BRIEF_WAITS {
                match self.host.make_home(self.cluster, self.home).await {
                    Ok(()) => continue,
                    Err(status) => break status,
                }
            }
            if !awaits_account || waits >= BRIEF_WAITS {
                break self.interpreter().status(status);
            }
            tokio::time::sleep(BRIEF_WAIT).await;
        };
        if !dry_run {
            self.settle(lock).await?;
        }
        // The name is free in the tenant. What holds it on the host is an earlier attempt, which is being rolled back.
        Err(if refusal.is_already_exists() { Status::unavailable(refusal).retry_after(1) } else { refusal })
    }

    pub async fn settle(&self, lock: &KeyLock) -> Result<()> {
        self.amend(lock, &Record::settled(self.source).after(lock)?).await
    }

    /// Replaces a record that is there.
    pub async fn amend(&self, lock: &KeyLock, record: &Record) -> Result<()> {
        self.cluster.store.commit(vec![Change::put_record(lock, record)?]).await?;
        Ok(())
    }

    /// Makes the host hold `wanted`, and says whether that took a create, whose intent the caller settles.
    pub async fn put(&self, lock: &KeyLock, wanted: &Value, dry_run: bool) -> Result<(Value, bool)> {
        let mut live = if lock.current().is_some() { self.live().await? } else { None };
        let namesake = live.take_if(|live| is_namesake(live, wanted) || is_deleting(live));
        let wanted = &*self.hooked(wanted, live.as_ref(), dry_run).await?;
        if let Some(namesake) = namesake {
            if dry_run {
                return Ok((wanted.clone(), false));
            }
            self.replace(&namesake).await?;
        }
        let Some(live) = live else {
            let admitted = self.admit(lock, wanted, None, dry_run).await?;
            return Ok((admitted.release(self.create(lock, wanted, dry_run).await)?, !dry_run));
        };
        match translate::merge_patch(self.source.kind, &live, wanted) {
            None => Ok((live, false)),
            Some(patch) => {
                let admitted = self.admit(lock, wanted, Some(&live), dry_run).await?;
                Ok((admitted.release(self.patch("", MERGE_PATCH, &patch, dry_run).await)?, false))
            }
        }
    }

    /// Removes the copy of an earlier object of the same name.
    async fn replace(&self, namesake: &Value) -> Result<()> {
        self.delete(namesake, None).await?;
        for _ in 0..BRIEF_WAITS {
            if self.fetch().await?.is_none() {
                return Ok(());
            }
            tokio::time::sleep(BRIEF_WAIT).await;
        }
        Err(Status::unavailable(format_args!("the host is still deleting an earlier {:?}", self.source.name))
            .retry_after(1))
    }

    pub async fn patch(&self, subresource: &str, content_type: &str, patch: &Value, dry_run: bool) -> Result<Value> {
        let path = format!("{}/{subresource}", self.path());
        require_held(self.cluster)?;
        match self.host.client.patch(path.trim_end_matches('/'), content_type, patch, dry_run).await {
            Ok(patched) => Ok(self.note(patched, dry_run)),
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                Err(Status::unavailable(self.failure(error)).retry_after(1))
            }
            Err(error) => Err(self.failure(error)),
        }
    }

    /// Sends whatever has changed in a pod, and returns the host's pod after that.
    pub async fn update_pod(&self, pod: &Value, mut live: Value, dry_run: bool) -> Result<Value> {
        let mut report = Report::default();
        let changes = translate::pod::changes(&self.context()?, self.source, pod, &live, &mut report);
        translate::conclude(self.source, &report)?;
        let is_resized = changes.iter().any(|change| change.subresource == "resize");
        let _admitted = if is_resized { Some(self.admit_resize(pod, &live).await?) } else { None };
        for change in changes {
            live = self.patch_pod(change.subresource, &change.patch, &live, dry_run).await?;
        }
        Ok(live)
    }

    /// Asks the host to delete an object, unless it has been asked with as short a grace period.
    pub async fn delete(&self, live: &Value, grace_seconds: Option<i64>) -> Result<()> {
        let granted = defaults::get(live, "metadata.deletionGracePeriodSeconds").and_then(Value::as_i64).unwrap_or(0);
        if is_deleting(live) && grace_seconds.is_none_or(|asked| asked >= granted) {
            return Ok(());
        }
        require_held(self.cluster)?;
        let deleted = self.host.client.delete(&self.path(), defaults::text(live, "metadata.uid"), grace_seconds).await;
        deleted.map_err(|error| self.failure(error))
    }
}

/// Comes right before each write to the host.
pub fn require_held(cluster: &Cluster) -> Result<()> {
    if cluster.store.is_held() { Ok(()) } else { Err(CommitError::Log(LogError::NotOwner).into()) }
}

/// Whether a host object is the copy of an earlier object of the same name.
pub fn is_namesake(live: &Value, wanted: &Value) -> bool {
    let [live, wanted] = [live, wanted].map(|object| object["metadata"]["annotations"].get(names::UID_ANNOTATION));
    live.is_some() && live != wanted
}

pub fn is_deleting(object: &Value) -> bool {
    defaults::get(object, "metadata.deletionTimestamp").is_some()
}

impl Host {
    /// Removes a copy that is no longer wanted, and then its record.
    pub(super) async fn remove_copy(
        &self,
        cluster: &Arc<Cluster>,
        home: &str,
        lock: &KeyLock,
        record: &Record,
    ) -> Result<Removal> {
        let copy = Copy { host: self, cluster, home, source: &record.source };
        let mut found = copy.find().await?;
        if let Some(anothers) = found.take_if(|found| !record.adopts && self.is_anothers(found))
            && matches!(record.source.kind, Kind::Imported(_))
        {
            copy.cede_made(&anothers).await?;
        }
        if let Some(live) = found {
            if record.unsettled_since.is_some() {
                copy.settle(lock).await?;
            }
            // The tenant's pod is gone, so its grace period is over or was waived.
            copy.delete(&live, (record.source.kind == Kind::Pod).then_some(0)).await?;
            if copy.fetch().await?.is_some() {
                return Ok(Removal::Asked);
            }
        } else if let Some(left) =
            record.unsettled_since.map(|since| LATE_CREATE_TIME - Timestamp::now().duration_since(since))
            && left.is_positive()
        {
            return Ok(Removal::Uncertain(left.unsigned_abs()));
        }
        cluster.store.commit(vec![Change::delete(lock)]).await?;
        self.directory.remove(cluster, &record.source);
        Ok(Removal::Done)
    }
}
