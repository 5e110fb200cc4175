//! Pods that the tenant has and the host rightly lacks: those of a tenant that is asleep, and those that a wake, a clone
//! or a restore has yet to start. Such a pod's record is [due](Record::due) from before it leaves until it is back.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;

use super::copies::{Copy, is_deleting};
use super::images::Rewrites;
use super::kind::Kind;
use super::reconcile::AWAIT_DELETION;
use super::record::{COPIES, Record, Source};
use super::through::{is_controlled, supply, tokens_of};
use super::{Host, dns, mirror, translate};
use crate::api::Cluster;
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::kinds::pod::has_ended;
use crate::status::{Result, Status};
use crate::store::{Change, Key, KeyLock, Object};

const AT_ONCE: Next = Next::After(Duration::ZERO);
const CREATES_AT_ONCE: usize = 16;

impl Copy<'_> {
    /// A pod that has ended, or that the host is evicting, goes its usual way even in a sleeping tenant.
    pub async fn is_dormant(&self, record: &Record, pod: &Value) -> Result<bool> {
        if record.due || !self.cluster.settings.load().asleep || has_ended(pod) {
            return Ok(record.due);
        }
        Ok(self.live().await?.is_some_and(|live| !has_ended(&live) && !is_deleting(&live)))
    }

    pub async fn follow_dormant_pod(
        &self,
        lock: KeyLock,
        record: Record,
        object: &Object,
        pod: &Value,
    ) -> Result<Next> {
        let (is_asleep, mut live) = (self.cluster.settings.load().asleep, self.live().await?);
        if live.is_some() && !is_asleep {
            // The cache may not show yet that a brief sleep has begun to delete it.
            live = self.fetch().await?;
        }
        let stays = |live: &Value| !is_deleting(live) && (!is_asleep || has_ended(pod));
        match &live {
            Some(live) if stays(live) => {
                return self
                    .amend(&lock, &Record { due: false, unsettled_since: None, ..record })
                    .await
                    .map(|()| AT_ONCE);
            }
            // It was rejected, or restored after its end, and is not run again.
            None if has_ended(pod) => {
                self.cluster.store.commit(vec![Change::delete(&lock)]).await?;
                self.host.directory.remove(self.cluster, self.source);
                return Ok(Next::Never);
            }
            Some(_) if has_ended(pod) => return Ok(AWAIT_DELETION),
            Some(live) => {
                if !record.due {
                    self.amend(&lock, &Record { due: true, ..record }).await?;
                }
                self.delete(live, None).await?;
            }
            None => {}
        }
        drop(lock);
        mirror::pod_unplaced(*self, object, is_asleep).await?;
        match (live, is_asleep) {
            (Some(_), _) => Ok(AWAIT_DELETION),
            (None, true) => {
                dns::service::wake(&self.cluster.store, &mut |key| self.host.wake(self.cluster, key));
                Ok(Next::Never)
            }
            (None, false) => self.report(object, self.start_pod(pod).await).await.map(|()| AT_ONCE),
        }
    }

    /// No request is waiting for the host's refusal, so it becomes an Event.
    async fn report(&self, object: &Object, outcome: Result<()>) -> Result<()> {
        if let Some(refusal) = outcome.as_ref().err().filter(|status| status.code < 500) {
            Recorder::new(self.cluster, "lodger").warning(object, "FailedCreate", &refusal.message).await;
        }
        outcome
    }

    async fn start_pod(&self, pod: &Value) -> Result<()> {
        let namesakes = format!("{:?}:{}:", Kind::Pod, self.source.name);
        let is_namesake = |key: &Key| key.name().starts_with(&namesakes) && *key != self.source.record_key();
        if self.cluster.store.peek_all(COPIES, &self.source.namespace).iter().any(|record| is_namesake(record.key())) {
            return Err(Status::unavailable("the host is still deleting a pod of the same name"));
        }
        // Its variables name the Services' addresses, and it must not run outside its policies.
        let _told_on_the_service = self.host.make_due(self.cluster, Kind::Service, &self.source.namespace).await;
        self.host.make_due(self.cluster, Kind::NetworkPolicy, &self.source.namespace).await?;
        self.host.dns_service(self.cluster).provide(self.cluster).await?;
        self.raise_barriers().await?;
        for needed in translate::dependencies(Kind::Pod, pod).into_iter().chain(tokens_of(self.source, pod)) {
            supply(Copy { source: &needed, ..*self }, pod).await?;
        }
        let lock = self.cluster.store.lock(&self.source.record_key()).await?;
        let newest = self.cluster.store.get(&self.source.key());
        let newest = newest.filter(|pod| pod.uid() == self.source.uid && !pod.meta().is_deleting());
        let Some(pod) = newest.map(|pod| pod.view::<Value>()).transpose()? else { return Ok(()) };
        let context = self.context()?;
        translate::pod::check_security(&context, &pod)?;
        let Some(mut wanted) = translate::translate(&context, self.source, &pod)? else { return Ok(()) };
        if is_controlled(&pod) {
            self.host.mark_as_controlled(self.cluster, self.home, &mut wanted).await?;
        }
        let (live, _) = self.put(&lock, &wanted, false).await?;
        self.amend(&lock, &Record { images: Rewrites::between(&pod, &live), ..Record::settled(self.source) }).await
    }
}

impl Host {
    /// Returns once each of a new clone's Services has its address.
    pub async fn address_services(&self, cluster: &Arc<Cluster>) -> Result<()> {
        self.make_due(cluster, Kind::Service, "").await
    }

    /// Makes on the host the objects of a kind that are due there. Each is tried, whatever becomes of the others.
    async fn make_due(&self, cluster: &Arc<Cluster>, kind: Kind, namespace: &str) -> Result<()> {
        let home = self.home(cluster)?;
        let sources: Vec<_> =
            cluster.store.peek_all(kind.source(), namespace).iter().map(|object| Source::of(kind, object)).collect();
        let creates = futures::stream::iter(sources).map(|source| {
            let home = &home;
            async move {
                let lock = cluster.store.lock(&source.record_key()).await?;
                let record = Record::under(&lock)?.filter(|record| record.due);
                let Some((record, object)) = record.zip(cluster.store.get(&source.key())) else { return Ok(()) };
                let copy = Copy { host: self, cluster, home, source: &source };
                let made = copy.follow(lock, &record, &object, &object.view()?).await;
                copy.report(&object, made).await.map_err(|status| status.of(source.key()))
            }
        });
        creates.buffer_unordered(CREATES_AT_ONCE).collect::<Vec<Result<()>>>().await.into_iter().collect()
    }
}
