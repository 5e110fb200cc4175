//! Signing keys and their IDs. Every credential names the key that signed it, and that key decides the tenant.

use std::fmt;

use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use compact_str::CompactString;
use rcgen::{KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::PkiError;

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

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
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

    /// The public half of a key that [`Self::generate`] made.
    pub fn public_jwk(&self) -> Result<Value, PkiError> {
        let pair = self.pair()?;
        let coordinates = pair.public_key_raw().get(1..).and_then(|point| point.split_at_checked(32));
        let (x, y) = coordinates.ok_or(PkiError::Unusable("the key is not on the curve P-256"))?;
        let [x, y] = [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate));
        Ok(json!({"use": "sig", "kty": "EC", "kid": self.id, "crv": "P-256", "alg": "ES256", "x": x, "y": y}))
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
