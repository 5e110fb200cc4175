//! The write path without HTTP, for controllers and the host mirror. They read from the store.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::Cluster;
use super::write::{Call, DeleteOptions, Edit, Options, Origin, Written};
use crate::kinds::defaults;
use crate::schema::decode::Document;
use crate::status::{Result, Status};
use crate::store::{Key, Object};
use crate::user::{self, User};

static SYSTEM: LazyLock<Arc<User>> =
    LazyLock::new(|| Arc::new(User::authenticated("system:kube-controller-manager", [user::MASTERS.to_owned()])));

/// Takes and gives objects in the form in which they are stored. `resource` is a name in the store, such as `pods`.
#[derive(Clone)]
pub struct Client {
    cluster: Arc<Cluster>,
    user: Arc<User>,
    manager: &'static str,
    origin: Origin,
}

impl Client {
    /// `manager` is the name under which its changes show in `managedFields`.
    pub fn new(cluster: &Arc<Cluster>, manager: &'static str, origin: Origin) -> Self {
        Self { cluster: cluster.clone(), user: SYSTEM.clone(), manager, origin }
    }

    /// The same client as the user whom admission sees.
    pub fn acting_as(self, user: Arc<User>) -> Self {
        Self { user, ..self }
    }

    fn call(&self, key: Key, subresource: &str) -> Result<Call> {
        let builtin = self.cluster.base_catalog.stored(key.resource()).cloned();
        let resource = builtin.or_else(|| self.cluster.catalog().stored(key.resource()).cloned());
        Ok(Call {
            cluster: self.cluster.clone(),
            resource: resource.ok_or_else(|| super::catalog::nothing_at(key.resource()))?,
            subresource: subresource.into(),
            key,
            user: self.user.clone(),
            origin: self.origin,
            options: Options { manager: self.manager.into(), is_own: true, ..Options::default() },
            warnings: Arc::default(),
        })
    }

    /// `kind` and `apiVersion` may be left out.
    pub async fn create(&self, resource: &str, object: Value) -> Result<Arc<Object>> {
        let call = self.call(Key::new(resource, defaults::text(&object, "metadata.namespace"), ""), "")?;
        let object = call.decode(&call.resource, Document { value: object, duplicates: Vec::new() })?;
        match call.create(object).await? {
            Written::Stored(object) => Ok(object),
            Written::Unsaved(_) => Err(Status::internal("a created object was not stored")),
        }
    }

    /// Changes the newest revision of an object, through a subresource unless that is empty. A later object of the same
    /// name counts as not found. Gives nothing if the change let a deleted object go.
    pub async fn update(
        &self,
        object: &Object,
        subresource: &str,
        change: impl Fn(&mut Value) -> Result<()> + Sync,
    ) -> Result<Option<Arc<Object>>> {
        let call = self.call(object.key().clone(), subresource)?;
        let change_this_one = |newest: &mut Value| match defaults::text(newest, "metadata.uid") == object.uid() {
            true => change(newest),
            false => Err(Status::not_found(call.subject())),
        };
        Ok(match call.update(&Edit::With(&change_this_one)).await?.0 {
            Written::Stored(object) => Some(object),
            Written::Unsaved(_) => None,
        })
    }

    /// Returns whether the object is gone already.
    pub async fn delete(&self, key: &Key, options: &DeleteOptions) -> Result<bool> {
        Ok(self.call(key.clone(), "")?.delete(options).await?.gone)
    }
}
