//! Converts custom objects between their storage version and the requested one. Every read passes through
//! [`Resource::load`], and every write through [`Resource::to_storage`].

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::{CrdInfo, CrdVersions, conversion_webhook};
use crate::cluster::interner::Digest;
use crate::cluster::{Cluster, Resource};
use crate::kinds::Strategy;
use crate::kinds::custom::Version;
use crate::status::{Result, Status};
use crate::store::Object;
use crate::unstructured;

/// Memoized on an object: the definition under which it was last found to need no pruning and no defaults.
#[derive(Default)]
struct Conforms(Mutex<Digest>);

impl Resource {
    /// Stored objects as this version shows them, in the same order. Those that need no change are not copied.
    pub async fn load(&self, cluster: &Arc<Cluster>, mut objects: Vec<Arc<Object>>) -> Result<Vec<Arc<Object>>> {
        let Some(defined) = &self.defined else { return Ok(objects) };
        let (family, version) = (&defined.family, &defined.version);
        let (mut places, mut changed) = (Vec::new(), Vec::new());
        for (at, object) in objects.iter().enumerate() {
            let refreshed = family.refresh(object)?;
            if refreshed.is_some() || !object.is_of_version(&version.api_version) {
                changed.push(refreshed.map_or_else(|| object.view(), Ok)?);
                places.push(at);
            }
        }
        family.convert(cluster, &mut changed, version).await?;
        for (at, value) in places.into_iter().zip(changed) {
            objects[at] = Arc::new(objects[at].showing(&value)?);
        }
        Ok(objects)
    }

    pub async fn load_one(&self, cluster: &Arc<Cluster>, object: Arc<Object>) -> Result<Arc<Object>> {
        if self.defined.is_none() {
            return Ok(object);
        }
        let loaded = Box::pin(self.load(cluster, vec![object])).await?.pop();
        loaded.ok_or_else(|| Status::internal("a conversion lost its object"))
    }

    /// Turns an object of this version into what the store holds.
    pub(crate) async fn to_storage(&self, cluster: &Arc<Cluster>, object: &mut Value) -> Result<()> {
        let Some(defined) = &self.defined else { return Ok(()) };
        Box::pin(defined.family.convert(cluster, std::slice::from_mut(object), &defined.family.stored)).await
    }

    /// Turns what [`Self::to_storage`] gave, and a dry run did not store, into what a read would give.
    pub(crate) async fn load_unsaved(&self, cluster: &Arc<Cluster>, object: &mut Value) -> Result<()> {
        let Some(defined) = &self.defined else { return Ok(()) };
        defined.family.stored.set_defaults(object);
        Box::pin(defined.family.convert(cluster, std::slice::from_mut(object), &defined.version)).await
    }

    /// Turns an object of this version into one of another version of the same resource.
    pub(crate) async fn convert(&self, cluster: &Arc<Cluster>, object: &mut Value, to: &Self) -> Result<()> {
        if let Some(CrdInfo { family, version, .. }) = &to.defined {
            return family.convert(cluster, std::slice::from_mut(object), version).await;
        }
        *object = to.to_served(self.to_stored(object.take()));
        Ok(())
    }

    /// Whether a write that changes nothing must store the object all the same, which is how objects are migrated.
    pub(crate) fn is_outdated(&self, object: &Object) -> Result<bool> {
        let Some(defined) = &self.defined else { return Ok(false) };
        Ok(!object.is_of_version(&defined.family.stored.api_version) || defined.family.refresh(object)?.is_some())
    }
}

impl CrdVersions {
    /// The object under today's schema of its own version, if that changes it. A revision is looked at once.
    fn refresh(&self, object: &Object) -> Result<Option<Value>> {
        let conforms = object.memo(|_| Conforms::default());
        let own = self.versions.iter().find(|version| object.is_of_version(&version.api_version));
        let Some(version) = own.filter(|_| *conforms.0.lock() != self.digest) else { return Ok(None) };
        let stored: Value = object.view()?;
        let mut refreshed = stored.clone();
        // An object that a newer schema cannot read is left as it is, or else nobody could list, mend or delete it.
        if version.prune(&mut refreshed).is_ok() {
            version.set_defaults(&mut refreshed);
            if refreshed != stored {
                return Ok(Some(refreshed));
            }
        }
        *conforms.0.lock() = self.digest;
        Ok(None)
    }

    /// Converts those of the objects that are of another version, all in one step.
    async fn convert(&self, cluster: &Arc<Cluster>, objects: &mut [Value], to: &Version) -> Result<()> {
        let mut foreign: Vec<_> = objects.iter_mut().filter(|object| object["apiVersion"] != *to.api_version).collect();
        match &self.webhook {
            Some(hook) => conversion_webhook::convert(cluster, &self.name, hook, &mut foreign, &to.api_version).await?,
            None => {
                foreign.iter_mut().for_each(|object| unstructured::put(object, "apiVersion", to.api_version.as_str()))
            }
        }
        foreign.into_iter().try_for_each(|object| to.prune(object).map_err(Status::internal))
    }
}
