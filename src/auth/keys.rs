//! A tenant's private keys. Every credential names the key that signed it, and that key decides the tenant.

use std::fmt;

use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use compact_str::CompactString;
use rcgen::{KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};

use super::pki::{Authority, PkiError};

/// A digest of a public key: a token's `kid`, and a certificate's authority key identifier.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyId(CompactString);

impl KeyId {
    pub(super) fn from_digest(digest: &[u8]) -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(digest).into())
    }

    pub(super) fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub(super) fn new_pair() -> Result<KeyPair, PkiError> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(super) fn digest_of(key: &KeyPair) -> Vec<u8> {
    digest::digest(&digest::SHA256, &key.subject_public_key_info()).as_ref()[..20].to_vec()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateKey {
    id: KeyId,
    pem: String,
}

impl PrivateKey {
    pub fn generate() -> Result<Self, PkiError> {
        Ok(Self::of(&new_pair()?))
    }

    pub(super) fn of(pair: &KeyPair) -> Self {
        Self { id: KeyId::from_digest(&digest_of(pair)), pem: pair.serialize_pem() }
    }

    pub fn id(&self) -> &KeyId {
        &self.id
    }

    pub(super) fn pair(&self) -> Result<KeyPair, PkiError> {
        Ok(KeyPair::from_pem(&self.pem)?)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({})", self.id.as_str())
    }
}

/// All the keys that a tenant will ever need, made together so that none can be missing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantKeys {
    /// Signs its users' client certificates.
    pub client_ca: Authority,
    /// Signs the certificate that Lodger shows to the tenant's aggregated APIs. It opens nothing in Lodger.
    pub front_proxy_ca: Authority,
    /// Signs its bearer tokens.
    pub tokens: PrivateKey,
}

impl TenantKeys {
    pub fn generate() -> Result<Self, PkiError> {
        Ok(Self {
            client_ca: Authority::generate("lodger-client-ca")?,
            front_proxy_ca: Authority::generate("lodger-front-proxy-ca")?,
            tokens: PrivateKey::generate()?,
        })
    }

    /// The keys whose signatures open this tenant.
    pub fn ids(&self) -> [&KeyId; 2] {
        [self.client_ca.key_id(), self.tokens.id()]
    }
}
