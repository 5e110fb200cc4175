//! How the layers below the loader get a tenant that they know only by its UID.

use std::sync::{Arc, OnceLock, Weak};

use futures::future::BoxFuture;
use uuid::Uuid;

use super::Cluster;
use crate::status::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Something has happened to this tenant, and more may follow.
    Now,
    /// Many tenants need the same check. They are loaded a few at a time, and unloaded as soon as it is done.
    InTurn,
}

pub trait ClusterSource: Send + Sync {
    /// The tenant, if it is loaded and this replica owns it. This does not count as a use.
    fn loaded(&self, uid: Uuid) -> Option<Arc<Cluster>>;

    /// Loads the tenant if need be. Returns `None` if it is gone, or another replica's.
    fn load(&self, uid: Uuid) -> BoxFuture<'_, Result<Option<Arc<Cluster>>>>;

    /// Has the tenant loaded in the background. Every controller then reconciles all of its objects.
    fn wake(&self, uid: Uuid, urgency: Urgency);

    /// Whether the tenant exists and is this replica's, loaded or not.
    fn is_here(&self, uid: Uuid) -> bool;
}

/// A [`ClusterSource`] that is connected after its users have been built. Until then it has no tenants.
#[derive(Clone, Default)]
pub struct Clusters(Arc<OnceLock<Weak<dyn ClusterSource>>>);

impl Clusters {
    /// The reference is weak, as the source holds its users.
    pub fn connect(&self, source: &Arc<impl ClusterSource + 'static>) {
        let _ = self.0.set(Arc::downgrade(source) as _);
    }

    pub fn source(&self) -> Option<Arc<dyn ClusterSource>> {
        self.0.get()?.upgrade()
    }
}
