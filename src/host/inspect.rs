//! Answers `lodger host check`, `whois` and `leftovers`.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::client::HostClient;
use super::config::HostConfig;
use super::directory::Directory;
use super::import_discovery::ImportDiscovery;
use super::kind::Api;
use super::names::{self, Tenant};
use super::record::Source;
use super::rights::Rights;
use super::view::{self, meta};
use super::{dns, gateway_services};
use crate::cluster::Cluster;
use crate::status::Result;

/// Checks a host with no server running. Gives what is wrong, a line each.
pub async fn check(kubeconfig: &Path, rights: &Rights) -> anyhow::Result<Vec<String>> {
    Ok(rights.check(&HostClient::open(kubeconfig).await?).await?)
}

/// A host object that Lodger made.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectInfo {
    pub kind: String,
    pub host: String,
    pub host_namespace: String,
    pub host_name: String,
    pub installation: String,
    pub tenant: String,
    pub namespace: String,
    pub name: String,
}

pub struct Inspector {
    pub(super) config: Arc<HostConfig>,
    pub(super) client: HostClient,
    pub(super) directory: Arc<Directory>,
    pub(super) discovery: Arc<ImportDiscovery>,
}

impl Inspector {
    /// Every copy that has this name on the host.
    pub fn whois(&self, host_name: &str) -> Result<Vec<ObjectInfo>> {
        let owners = self.config.apis().filter_map(|api| Some((api, self.directory.owner(api, host_name)?)));
        let describe = |(api, (cluster, Source { namespace, name, .. })): (Api, (Arc<Cluster>, _))| {
            Ok(ObjectInfo {
                kind: api.kind.to_owned(),
                host: self.config.name.clone(),
                host_namespace: self.config.namespace_of(&cluster)?,
                host_name: host_name.to_owned(),
                installation: self.config.installation.to_string(),
                tenant: cluster.name.clone(),
                namespace,
                name,
            })
        };
        owners.map(describe).collect()
    }

    /// The objects that some Lodger made and that no record here explains. Those of the installation `remove` are
    /// deleted; any other's may well be in use. Among replicas, each speaks for its own tenants, and one also for
    /// those that are nobody's.
    pub async fn leftovers(
        &self,
        remove: Option<Uuid>,
        is_nobodys: &(dyn Fn(Uuid) -> bool + Sync),
    ) -> Result<Vec<ObjectInfo>> {
        let namespace = self.config.shared_namespace.as_deref().unwrap_or_default();
        let mut found = Vec::new();
        for api in self
            .discovery
            .usable()
            .into_iter()
            .chain(Api::COPIED)
            .chain(namespace.is_empty().then_some(Api::NAMESPACES))
        {
            let list = self
                .client
                .get(&format!("{}?labelSelector={}", api.path(namespace, ""), names::INSTALLATION_LABEL))
                .await?;
            for object in view::items(&list.unwrap_or_default()) {
                let Some(leftover) = self.leftover(api, object, is_nobodys) else { continue };
                if remove.is_some_and(|installation| installation.to_string() == leftover.installation) {
                    let path = api.path(&leftover.host_namespace, &leftover.host_name);
                    self.client.delete(&path, meta(object).uid(), None).await?;
                }
                found.push(leftover);
            }
        }
        Ok(found)
    }

    /// Host controllers copy labels to objects of their own, so an object counts only if its name is the one that
    /// Lodger would have given it.
    fn leftover(&self, api: Api, object: &Value, is_nobodys: &dyn Fn(Uuid) -> bool) -> Option<ObjectInfo> {
        let metadata = meta(object);
        let label = |key| metadata.label(key).unwrap_or_default();
        let annotation = |key| metadata.annotation(key).unwrap_or_default();
        let (host_name, name) = (metadata.name(), annotation(names::NAME_ANNOTATION));
        let (installation, namespace) = (label(names::INSTALLATION_LABEL).parse().ok()?, label(names::NAMESPACE_LABEL));
        let tenant_name = label(names::TENANT_LABEL);
        let is_leftover = match label(names::TENANT_UID_LABEL).parse().map(|uid| Tenant { name: tenant_name, uid }) {
            Err(_) => {
                let is_unused = match dns::service::tenant_served_by(object) {
                    _ if installation != self.config.installation => is_nobodys(Uuid::nil()),
                    served => served.is_some_and(is_nobodys),
                };
                is_unused && gateway_services::is_part(host_name, installation)
            }
            Ok(tenant) if api == Api::NAMESPACES => tenant.namespace().as_str() == host_name && is_nobodys(tenant.uid),
            Ok(tenant) => {
                let is_named = ["", annotation(names::UID_ANNOTATION)]
                    .iter()
                    .any(|uid| tenant.object(namespace, name, uid).as_str() == host_name);
                // Asked before and after, as the tenant may come or go in between.
                let is_ours = || self.directory.knows(tenant.uid) || is_nobodys(tenant.uid);
                is_named && is_ours() && self.directory.owner(api, host_name).is_none() && is_ours()
            }
        };
        is_leftover.then(|| ObjectInfo {
            kind: api.kind.to_owned(),
            host: self.config.name.clone(),
            host_namespace: metadata.namespace().to_owned(),
            host_name: host_name.to_owned(),
            installation: installation.to_string(),
            tenant: tenant_name.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }
}
