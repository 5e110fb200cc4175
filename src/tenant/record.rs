//! What Lodger keeps of a tenant beside its Tenant object. No API serves it. It is written in the commit that creates
//! the Tenant and outlives it, until the tenant is gone from the host and from the log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::api::base;
use crate::auth::keys::TenantKeys;
use crate::auth::pki::PkiError;
use crate::store::Key;

pub const RECORDS: &str = "tenantrecords.lodger.dev";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantRecord {
    pub name: String,
    pub uid: Uuid,
    pub created: Timestamp,
    /// The version of the default objects that it stands on.
    pub base_layer: u32,
    pub keys: TenantKeys,
}

impl TenantRecord {
    pub fn generate(name: &str, uid: Uuid) -> Result<Self, PkiError> {
        let keys = TenantKeys::generate()?;
        Ok(Self { name: name.to_owned(), uid, created: Timestamp::now(), base_layer: base::VERSION, keys })
    }

    pub fn key(uid: Uuid) -> Key {
        Key::new(RECORDS, "", &uid.to_string())
    }
}
