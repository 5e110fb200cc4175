//! Writes the files for users into the data folder: two kubeconfigs and the CA's certificate.

use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::provisioner::DEFAULT_TENANT;
use crate::auth::credential::Credential;
use crate::auth::pki::{DAY, certificates_in};
use crate::cluster::TenantProfile;
use crate::management::KubeconfigRequest;
use crate::schema::decode;
use crate::store::log::DataFolder;
use crate::tenant::Registry;

pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
pub const DEFAULT_KUBECONFIG: &str = "default.kubeconfig";
pub const CA_FILE: &str = "ca.crt";

/// Writes only the files that are missing or no longer work, so that users' edits are kept and a full disk does not
/// prevent a start.
pub fn write(folder: &DataFolder, registry: &Registry, url: &str) -> anyhow::Result<()> {
    let read = |name| std::fs::read(folder.path().join(name)).unwrap_or_default();
    let save = |name, contents: &str| {
        folder
            .write(name, contents.as_bytes())
            .with_context(|| format!("cannot write {}", folder.path().join(name).display()))
    };
    let ca_bundle = registry.management().installation.ca_bundle.load_full();
    if read(CA_FILE) != ca_bundle.as_bytes() {
        save(CA_FILE, &ca_bundle)?;
    }
    let default = registry.served(DEFAULT_TENANT).map(|slot| slot.profile.clone());
    for (name, tenant) in
        [(ADMIN_KUBECONFIG, Some(registry.management().profile.clone())), (DEFAULT_KUBECONFIG, default)]
    {
        if let Some(tenant) = tenant.filter(|tenant| is_still_valid(&read(name), tenant, url).is_none()) {
            save(name, &KubeconfigRequest::default().kubeconfig(&tenant, url)?)?;
        }
    }
    Ok(())
}

/// Returns a callback that rewrites outdated files while the server runs. It holds the data folder weakly, so it does
/// not keep the folder locked.
pub fn rewriter(folder: &Arc<DataFolder>, url: String) -> impl Fn(&Registry) + Send + Sync + use<> {
    let folder = Mutex::new(Arc::downgrade(folder));
    move |registry| {
        let folder = folder.lock();
        if let Some(Err(error)) = folder.upgrade().map(|folder| write(&folder, registry, &url)) {
            tracing::warn!("{error:#}");
        }
    }
}

/// Returns `Some` if a kubeconfig that Lodger wrote will authenticate to the cluster at this address for months to
/// come.
fn is_still_valid(kubeconfig: &[u8], tenant: &TenantProfile, url: &str) -> Option<()> {
    let kubeconfig = decode::yaml(kubeconfig).ok()?.value;
    let entries = |list: &str| kubeconfig.get(list).and_then(Value::as_array).into_iter().flatten();
    let pem =
        |entry: &Value, field| String::from_utf8(BASE64_STANDARD.decode(entry.pointer(field)?.as_str()?).ok()?).ok();
    let (keys, ca_bundle) = (tenant.keys.load_full(), tenant.installation.ca_bundle.load_full());
    entries("clusters").find(|entry| {
        entry["cluster"]["server"] == url
            && pem(entry, "/cluster/certificate-authority-data").as_ref() == Some(&*ca_bundle)
    })?;
    let later = Timestamp::now().checked_add(DAY * 180).ok()?;
    entries("users").find_map(|entry| {
        let chain = certificates_in(&pem(entry, "/user/client-certificate-data")?).ok()?;
        Credential::Certificate(chain.first()?).verify(&keys, &[])?.is_accepted(&keys, later).then_some(())
    })
}
