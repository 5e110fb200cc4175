//! The host's custom resources that tenants use as their own, so that one operator on the host serves them all.
//!
//! The config [declares](declaration) what may be imported, and a [`survey`] reads the host's schemas. A tenant that
//! names an import gets its [`definition`]. Its [`objects`] are written through like any other, with a [`spec`] that
//! holds only what is declared, and the Secrets that the operator has [`made`] for them come back up.

mod arrival;
mod declaration;
mod definition;
mod ingress;
mod made;
mod objects;
mod schema;
mod spec;
mod survey;

use std::sync::Arc;

use serde_json::Value;

pub use self::arrival::let_all_go;
pub use self::declaration::{Declaration, Imports};
pub use self::made::{is_made, watch_made};
pub use self::objects::object_of;
pub use self::survey::{Survey, lack, listing};
use super::Host;
use super::copies::is_deleting;
use crate::api::custom::definition_key;
use crate::api::{Cluster, Staged};
use crate::controllers::{Controller, Next};
use crate::kinds::defaults;
use crate::kinds::definition::DEFINITIONS;
use crate::status::{Result, Status};
use crate::store::{Event, Key, Store};

const INGRESSES: &str = super::kind::Api::INGRESSES.storage;

fn is_named(cluster: &Cluster, resource: &str) -> bool {
    cluster.settings.load().imports.iter().any(|name| name == resource)
}

/// Whether the tenant's definition of a resource is the host's, and not one of its own.
fn is_from_host(store: &Store, resource: &str) -> bool {
    resource.contains('.') && store.peek(&definition_key(resource)).is_some_and(|own| definition::is_marked(&own))
}

impl Host {
    /// The declaration under which a tenant's objects of a resource go to the host, if they do.
    fn import_for(&self, cluster: &Cluster, resource: &str) -> Option<&Arc<Declaration>> {
        let declared = self.settings.imports.find(resource);
        declared.filter(|_| is_named(cluster, resource) && is_from_host(&cluster.store, resource))
    }

    /// The resources that the config lets tenants import.
    pub fn importable(&self) -> Vec<&'static str> {
        self.settings.imports.apis().map(|api| api.storage).collect()
    }

    /// Those of them that the host serves, and that Lodger may use.
    pub(super) fn fit_imports(&self) -> Vec<super::kind::Api> {
        let is_fit = |name| self.import_problems(&[name]).is_some_and(|problems| problems.is_empty());
        self.settings.imports.apis().filter(|api| is_fit(api.storage)).collect()
    }

    /// Holds a write to the rules of imports, and says whether it goes on to the host.
    pub(super) fn admit_import(&self, cluster: &Cluster, staged: &mut Staged) -> Result<bool> {
        let key = staged.lock.key();
        if key.resource() == DEFINITIONS {
            return definition::guard(cluster, staged).map(|()| false);
        }
        if self.settings.imports.find(key.resource()).is_none() {
            return Ok(true);
        }
        let Some(new) = staged.new.as_mut().filter(|_| is_from_host(&cluster.store, key.resource())) else {
            return Ok(false);
        };
        if is_named(cluster, key.resource()) {
            objects::hold(new);
            return Ok(true);
        }
        let old = staged.old.as_ref().map(|old| old.view::<Value>()).transpose()?;
        if is_deleting(new) || old.is_some_and(|old| defaults::get(&old, "spec") == defaults::get(new, "spec")) {
            return Ok(false);
        }
        Err(withdrawn(key))
    }

    /// Refuses a new object of a resource that was imported until its declaration left the config.
    pub(super) fn require_declared(&self, store: &Store, key: &Key) -> Result<()> {
        let is_lost = is_from_host(store, key.resource()) && self.settings.imports.find(key.resource()).is_none();
        if is_lost { Err(withdrawn(key)) } else { Ok(()) }
    }
}

fn withdrawn(key: &Key) -> Status {
    let (kind, group) = key.resource().split_once('.').unwrap_or_default();
    let why = format_args!("{} is no longer imported from the host; its objects can only be deleted", key.resource());
    Status::forbidden(crate::status::Subject { group, kind, name: key.name() }, why)
}

/// Keeps in each tenant what follows from its imports. Its keys are those of definitions and of Ingresses.
pub struct Importer(pub Arc<Host>);

impl Controller for Importer {
    const NAME: &'static str = "host-imports";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let (store, key) = (&cluster.store, &event.key);
        match key.resource() {
            DEFINITIONS if is_named(cluster, key.name()) => {
                wake(key.clone());
                ingress::wake_all(store, wake);
            }
            INGRESSES if !cluster.settings.load().imports.is_empty() => wake(key.clone()),
            resource if event.old.is_some() && is_from_host(store, resource) => {
                if event.new.is_none() && self.0.import_for(cluster, resource).is_none() {
                    wake(definition_key(resource));
                }
                ingress::wake_askers(store, event, wake);
            }
            _ => {}
        }
    }

    fn created(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.settings.load().imports.iter().for_each(|name| wake(definition_key(name)));
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        self.created(cluster, wake);
        let definitions = cluster.store.peek_all(DEFINITIONS, "");
        definitions.iter().filter(|own| definition::is_marked(own)).for_each(|own| wake(own.key().clone()));
        if !cluster.settings.load().imports.is_empty() {
            ingress::wake_all(&cluster.store, wake);
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        if key.resource() == INGRESSES {
            self.0.answer_ingress(cluster, key).await?;
        } else {
            self.0.keep_definition(cluster, key.name()).await?;
            if is_from_host(&cluster.store, key.name()) {
                for object in cluster.store.peek_all(key.name(), "") {
                    self.0.wake(cluster, objects::record_of(object.key()));
                }
            }
        }
        Ok(Next::Never)
    }
}
