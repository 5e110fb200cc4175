//! The framework of the workload controllers, which are those that a tenant can turn off. Each reconciles the objects
//! of one resource, with one [`SyncContext`] for each reconciliation.

pub mod condition;
mod context;
pub mod history;
pub mod members;
pub mod node;
pub mod pod;
pub mod scale;
pub mod template;
pub mod time;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::context::{Action, MAX_WRITES, REPLICA_FAILURE, SyncContext};

use super::{Controller, Next};
use crate::cluster::{Cluster, Controllers, selectors};
use crate::status::Result;
use crate::store::{Event, Key, Labels, Object, Revision};

pub const PODS: &str = "pods";
pub const NODES: &str = "nodes";
pub const CLAIMS: &str = "persistentvolumeclaims";

pub type Wake<'a> = &'a mut dyn FnMut(Key);

/// A kind whose objects are the controllers of other objects.
#[derive(Clone, Copy)]
pub struct OwnerKind {
    /// Its name in the store.
    pub resource: &'static str,
    pub api_version: &'static str,
    pub name: &'static str,
}

impl OwnerKind {
    pub fn reference(self, owner: &Object) -> Value {
        json!({
            "apiVersion": self.api_version, "kind": self.name, "name": owner.name(), "uid": owner.uid(),
            "controller": true, "blockOwnerDeletion": true,
        })
    }

    /// The key of the object of this kind that controls `member`.
    pub fn controller_of(self, member: &Object) -> Option<Key> {
        let owner = member.meta().controller().filter(|owner| owner.kind == self.name)?;
        (owner.api_version == self.api_version).then(|| Key::new(self.resource, member.namespace(), &owner.name))
    }

    /// Wakes the current and the previous controller of the event's object.
    pub fn wake_controller(self, event: &Event, wake: Wake) {
        let [old, new] = [&event.old, &event.new].map(|member| self.controller_of(member.as_ref()?));
        old.filter(|old| Some(old) != new.as_ref()).into_iter().chain(new).for_each(wake);
    }

    /// As [`Self::wake_controller`], and also those that could adopt a new orphan.
    pub fn wake_claimants(self, cluster: &Cluster, event: &Event, wake: Wake) {
        self.wake_controller(event, wake);
        let Some(new) = event.new.as_ref().filter(|new| new.meta().controller().is_none()) else { return };
        let was_offered =
            |old: &Arc<Object>| old.meta().controller().is_none() && old.meta().labels == new.meta().labels;
        if !event.old.as_ref().is_some_and(was_offered) {
            self.wake_selectors(cluster, event, wake);
        }
    }

    /// Wakes the objects of this kind whose selector matches the event's object, before or after the change.
    pub fn wake_selectors(self, cluster: &Cluster, event: &Event, wake: Wake) {
        let [old, new] = [&event.old, &event.new].map(|object| Some(&object.as_ref()?.meta().labels));
        let labels = old.filter(|_| old != new).into_iter().chain(new);
        let select =
            |own: &Labels| selectors::selecting(&cluster.store, self.resource, event.key.namespace(), own.iter());
        labels.flat_map(select).for_each(|object| wake(object.key().clone()));
    }

    pub fn wake_all(self, cluster: &Cluster, wake: Wake) {
        cluster.store.peek_all(self.resource, "").iter().for_each(|object| wake(object.key().clone()));
    }
}

pub trait Workload: Send + Sync + 'static {
    /// The source of its Events.
    const COMPONENT: &'static str;
    const KIND: OwnerKind;
    /// Whether the controller pauses while the tenant is asleep, since the objects that it creates would pile up.
    const SLEEPS: bool = false;

    /// Whether an object can need reconciling at all. This filter must be quick.
    fn concerns(_object: &Object) -> bool {
        true
    }

    /// Wakes the objects that are affected by a change to another resource.
    fn related(_cluster: &Cluster, _event: &Event, _wake: Wake) {}

    /// Wakes the keys of deleted objects that may have left something for [`Self::gone`] to clean up.
    fn left_behind(_cluster: &Cluster, _wake: Wake) {}

    fn sync(&self, work: &SyncContext) -> impl Future<Output = Result<Next>> + Send;

    fn gone(&self, _cluster: &Arc<Cluster>, _key: &Key) -> impl Future<Output = Result<()>> + Send {
        std::future::ready(Ok(()))
    }
}

/// Runs a workload controller for the tenants that have not turned them off.
pub struct Builtin<W>(pub W);

fn is_on<W: Workload>(cluster: &Cluster) -> bool {
    let settings = cluster.settings.load();
    settings.controllers == Controllers::Builtin && !(W::SLEEPS && settings.asleep)
}

impl<W: Workload> Controller for Builtin<W> {
    const NAME: &'static str = W::COMPONENT;
    /// A call may wait on a tenant's webhook. With this many workers, it takes many such tenants to block them all.
    const WORKERS: (usize, usize) = (256, 8);

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        // The settings are read last, because most events wake no key.
        let mut wake = |key| {
            if is_on::<W>(cluster) {
                wake(key);
            }
        };
        if event.key.resource() != W::KIND.resource {
            W::related(cluster, event, &mut wake);
        } else if event.object().is_some_and(|object| W::concerns(object)) {
            wake(event.key.clone());
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        if is_on::<W>(cluster) {
            let objects = cluster.store.peek_all(W::KIND.resource, "");
            let own = objects.iter().filter(|object| !is_default(object) && W::concerns(object));
            own.for_each(|object| wake(object.key().clone()));
            W::left_behind(cluster, wake);
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        match cluster.store.get(key) {
            _ if !is_on::<W>(cluster) => Ok(Next::Never),
            Some(object) => self.0.sync(&SyncContext::new(cluster, W::COMPONENT, W::KIND, object)).await,
            None => self.0.gone(cluster, key).await.map(|()| Next::Never),
        }
    }
}

/// Whether this is one of the objects that every tenant starts with, unchanged.
pub fn is_default(object: &Object) -> bool {
    object.revision() == Revision::BASE
}

/// A typed view that skips the costly parts of `metadata`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct View<Spec: Default, Status: Default> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub annotations: BTreeMap<String, String>,
    pub creation_timestamp: Timestamp,
    pub deletion_grace_period_seconds: Option<i64>,
}

impl Metadata {
    /// An annotation that holds a number.
    pub fn number(&self, annotation: &str) -> Option<i64> {
        self.wide_number(annotation).filter(|number| i32::try_from(*number).is_ok())
    }

    /// An annotation that counts revisions or generations, and so has 64 bits.
    pub fn wide_number(&self, annotation: &str) -> Option<i64> {
        self.annotations.get(annotation)?.parse().ok()
    }
}

/// The part of an object that a view does not read.
pub type Unread = serde::de::IgnoredAny;

/// Counts items as the `i64` that status fields use.
pub fn count<T>(items: impl IntoIterator<Item = T>) -> i64 {
    items.into_iter().map(|_| 1).sum()
}

/// Converts a count to a `usize`. A negative count becomes zero.
pub fn amount(count: i64) -> usize {
    usize::try_from(count).unwrap_or_default()
}
