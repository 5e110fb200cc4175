//! Revocations and key rotations. Each is committed to the tenant's record, and only then takes effect.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::kubeconfig::check_name;
use crate::auth::keyring::{Purpose, TenantKeys};
use crate::auth::keys::PrivateKey;
use crate::auth::pki::{AUTHORITY_LIFETIME, DAY, PkiError};
use crate::cluster::TenantProfile;
use crate::status::{Result, Status};
use crate::store::Change;
use crate::tenant::{Certificates, Expiries, PeerRpc, Registry, TenantRecord};

const DEFAULT_OVERLAP: Duration = DAY.saturating_mul(30);

/// The `spec` of a Revocation. Exactly one of the two fields must be set.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Revocation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub all: bool,
}

/// The `spec` of a Rotation.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rotation {
    pub key: KeyName,
    pub overlap_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum KeyName {
    /// The installation's CA, which signs the serving certificate
    Ca,
    /// Signs a tenant's client certificates
    ClientCa,
    /// Vouches for Lodger to a tenant's aggregated APIs
    FrontProxyCa,
    /// Signs a tenant's tokens
    TokenKey,
}

fn refused(error: PkiError) -> Status {
    match error {
        PkiError::Unusable(why) => Status::bad_request(why),
        other => Status::internal(other),
    }
}

pub struct KeyManager {
    pub registry: Arc<Registry>,
    pub rpc: Arc<PeerRpc>,
    pub certificates: Arc<Certificates>,
}

impl KeyManager {
    pub fn expiries(&self) -> Result<Expiries> {
        Expiries::list(&self.certificates, &self.registry.management().store)
    }

    pub async fn revoke(&self, tenant: &TenantProfile, revocation: &Revocation) -> Result<()> {
        match (&revocation.user, revocation.all) {
            (Some(user), false) => {
                check_name(user)?;
                self.change_keys(tenant, |keys| keys.revocations.add(user, Timestamp::now())).await?;
            }
            (None, true) => self.change_keys(tenant, |keys| keys.revoke_all(Timestamp::now())).await?,
            _ => return Err(Status::bad_request("a revocation needs either spec.user or spec.all")),
        }
        tracing::info!(tenant = tenant.name, user = revocation.user, "revoked credentials");
        Ok(())
    }

    /// Rotates a key, and returns the time at which the earlier keys retire.
    pub async fn rotate(&self, tenant: &TenantProfile, rotation: &Rotation) -> Result<Timestamp> {
        let (overlap, now) = (rotation.overlap_seconds.map_or(DEFAULT_OVERLAP, Duration::from_secs), Timestamp::now());
        if overlap > AUTHORITY_LIFETIME {
            return Err(Status::bad_request("an overlap can be at most 3650 days"));
        }
        let own = |purpose| self.change_keys(tenant, move |keys| keys.rotate(purpose, overlap, now));
        match rotation.key {
            KeyName::ClientCa => own(Purpose::ClientCa).await?,
            KeyName::FrontProxyCa => own(Purpose::FrontProxyCa).await?,
            KeyName::TokenKey => own(Purpose::Tokens).await?,
            KeyName::Ca if tenant.uid == self.registry.management().uid => {
                let certificates = &self.certificates;
                certificates.require_own_authority()?;
                certificates
                    .installation
                    .change(|record| record.rotate_authority(overlap, now).map_err(refused))
                    .await?;
                certificates.refresh(&self.registry);
            }
            KeyName::Ca => return Err(Status::bad_request("all tenants share that CA, so name no tenant")),
        }
        tracing::info!(tenant = tenant.name, key = ?rotation.key, ?overlap, "rotated a key");
        now.checked_add(overlap).map_err(Status::internal)
    }

    /// The key that it replaces is retired at once.
    pub async fn set_token_key(&self, tenant: &TenantProfile, key: PrivateKey) -> Result<()> {
        if *tenant.keys.load().tokens.newest() == key {
            return Ok(());
        }
        self.change_keys(tenant, |keys| keys.tokens.rotate(key, Duration::ZERO, Timestamp::now())).await
    }

    async fn change_keys(
        &self,
        tenant: &TenantProfile,
        change: impl FnOnce(&mut TenantKeys) -> Result<(), PkiError>,
    ) -> Result<()> {
        let certificates = &self.certificates;
        if tenant.uid == self.registry.management().uid {
            certificates.installation.change(|record| change(&mut record.management.keys).map_err(refused)).await?;
            certificates.refresh(&self.registry);
            return Ok(());
        }
        let store = &self.registry.management().store;
        let lock = store.lock(&TenantRecord::key(tenant.uid)).await?;
        let mut record: TenantRecord =
            lock.current().ok_or_else(|| Status::unavailable("the tenant is gone"))?.record()?;
        change(&mut record.keys).map_err(refused)?;
        store.commit(vec![Change::put_record(&lock, &record)?]).await?;
        drop(lock);
        certificates.announce(&self.registry);
        self.rpc.confirm(tenant.uid).await;
        Ok(())
    }
}
