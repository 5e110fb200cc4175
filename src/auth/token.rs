//! Bearer tokens: JWTs signed with the tenant's key, for service accounts and for users.

use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Header, Validation};
use serde::{Deserialize, Serialize};

use super::keyring::TenantKeys;
use super::keys::KeyId;
use super::pki::PkiError;
use super::revocation::{CredentialSource, Generation, Provenance};
use crate::store::{Key, Object, Store};
use crate::user::User;

/// The audience of tokens that are meant for the API itself, and the issuer of a tenant that has no host name.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

/// How long a token stays valid after the deletion timestamp of an object that it is bound to, in seconds.
const DELETION_LEEWAY: i64 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl Reference {
    pub fn to(object: &Object) -> Self {
        Self { name: object.name().to_owned(), uid: object.uid().to_owned() }
    }
}

/// The service account that a token is for, and the objects that must exist for the token to be valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenBinding {
    pub namespace: String,
    #[serde(rename = "serviceaccount")]
    pub account: Reference,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Reference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Reference>,
    /// If the token is also bound to a pod, the node is only informational.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
}

impl TokenBinding {
    pub fn to_account(account: &Object) -> Self {
        let namespace = account.namespace().to_owned();
        Self { namespace, account: Reference::to(account), pod: None, secret: None, node: None }
    }

    /// Records the node of the pod that the token is bound to, if it has one.
    pub fn note_node(&mut self, store: &Store, name: &str) {
        let uid = store.get(&Key::new("nodes", "", name)).map(|node| node.uid().to_owned()).unwrap_or_default();
        self.node = (!name.is_empty()).then(|| Reference { name: name.to_owned(), uid });
    }

    fn is_valid(&self, store: &Store, now: i64) -> bool {
        let exists = |resource, namespace, reference: &Reference| {
            store.get(&Key::new(resource, namespace, &reference.name)).is_some_and(|object| {
                let deleted = object.meta().deletion_timestamp;
                object.uid() == reference.uid && deleted.is_none_or(|at| at.as_second() + DELETION_LEEWAY > now)
            })
        };
        exists("serviceaccounts", &self.namespace, &self.account)
            && self.secret.iter().all(|secret| exists("secrets", &self.namespace, secret))
            && match &self.pod {
                Some(pod) => exists("pods", &self.namespace, pod),
                None => self.node.iter().all(|node| exists("nodes", "", node)),
            }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    iss: String,
    sub: String,
    pub aud: Vec<String>,
    pub iat: i64,
    nbf: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exp: Option<i64>,
    jti: String,
    #[serde(rename = "kubernetes.io", default, skip_serializing_if = "Option::is_none")]
    binding: Option<TokenBinding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    groups: Vec<String>,
    #[serde(rename = "lodger.dev/generation", default, skip_serializing_if = "Generation::is_first")]
    generation: Generation,
}

impl Claims {
    pub fn for_user(name: &str, groups: &[String], lifetime: Duration) -> Self {
        Self { groups: groups.to_vec(), ..Self::new(name.to_owned(), Vec::new(), Some(lifetime)) }
    }

    /// With no audience, the token is for the API server. With no lifetime, it lasts as long as the objects it is bound
    /// to.
    pub fn for_service_account(binding: TokenBinding, audiences: Vec<String>, lifetime: Option<Duration>) -> Self {
        let subject = User::service_account(&binding.namespace, &binding.account.name).name;
        Self { binding: Some(binding), ..Self::new(subject, audiences, lifetime) }
    }

    fn new(sub: String, audiences: Vec<String>, lifetime: Option<Duration>) -> Self {
        let now = Timestamp::now().as_second();
        Self {
            iss: ISSUER.to_owned(),
            sub,
            aud: if audiences.is_empty() { vec![ISSUER.to_owned()] } else { audiences },
            iat: now,
            nbf: now,
            exp: lifetime.map(|lifetime| now.saturating_add_unsigned(lifetime.as_secs())),
            jti: uuid::Uuid::new_v4().to_string(),
            binding: None,
            groups: Vec::new(),
            generation: Generation::default(),
        }
    }

    pub fn sign(&self, keys: &TenantKeys, issuer: &str) -> Result<String, PkiError> {
        let claims = Self { iss: issuer.to_owned(), generation: keys.revocations.generation(), ..self.clone() };
        let key = keys.tokens.newest();
        let (algorithm, private) = key.for_signing()?;
        let mut header = Header::new(algorithm);
        (header.kid, header.typ) = (Some(key.id().as_str().to_owned()), None);
        Ok(jsonwebtoken::encode(&header, &claims, &private)?)
    }

    /// Returns the claims of a token that one of these keys signed. Expiry and bound objects are not checked.
    pub fn verify(token: &str, keys: &TenantKeys) -> Option<(Self, Provenance)> {
        let signer = signer(token)?;
        let key = keys.tokens.in_force(Timestamp::now()).find(|key| *key.id() == signer)?;
        let (algorithm, public) = key.for_verifying().ok()?;
        let mut validation = Validation::new(algorithm);
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let claims: Self = jsonwebtoken::decode(token, &public, &validation).ok()?.claims;
        let provenance = claims.provenance(signer);
        Some((claims, provenance))
    }

    fn provenance(&self, signer: KeyId) -> Provenance {
        Provenance { user: self.sub.clone(), source: CredentialSource::Own { signer, generation: self.generation } }
    }

    /// Whether the token is unexpired and every object that it is bound to still exists.
    pub fn is_valid(&self, store: &Store, now: Timestamp) -> bool {
        self.is_current(now) && self.binding.iter().all(|binding| binding.is_valid(store, now.as_second()))
    }

    /// Whether the token has yet to expire.
    pub fn is_current(&self, now: Timestamp) -> bool {
        self.exp.is_none_or(|exp| now.as_second() < exp)
    }

    /// Fills in the node from the pod's current state, since on a host a pod gets its tokens before it is scheduled.
    pub fn with_node(mut self, store: &Store) -> Self {
        if let Some(binding) = self.binding.as_mut().filter(|binding| binding.node.is_none())
            && let Some(pod) =
                binding.pod.as_ref().and_then(|pod| store.get(&Key::new("pods", &binding.namespace, &pod.name)))
        {
            let pod: serde_json::Value = pod.view().unwrap_or_default();
            binding.note_node(store, pod["spec"]["nodeName"].as_str().unwrap_or_default());
        }
        self
    }

    pub fn user(&self) -> User {
        let mut user = match &self.binding {
            Some(TokenBinding { namespace, account, .. }) => {
                User { uid: account.uid.clone(), ..User::service_account(namespace, &account.name) }
            }
            None => User::authenticated(&self.sub, self.groups.clone()),
        };
        user.note("credential-id", format!("JTI={}", self.jti));
        for (kind, bound) in self.binding.iter().flat_map(|binding| [("pod", &binding.pod), ("node", &binding.node)]) {
            if let Some(Reference { name, uid }) = bound {
                user.note(&format!("{kind}-name"), name.clone());
                user.note(&format!("{kind}-uid"), uid.clone());
            }
        }
        user
    }
}

/// Whether a token that Lodger generated by itself needs replacing, because it is revoked or its key is retiring.
/// Returns false for text that is not such a token.
pub fn is_outdated(token: &str, keys: &TenantKeys) -> bool {
    let claims = jsonwebtoken::dangerous::insecure_decode_claims::<Claims>(token).ok();
    claims.zip(signer(token)).is_some_and(|(claims, signer)| {
        signer != *keys.tokens.newest().id() || keys.revocations.cover(&claims.provenance(signer))
    })
}

/// The key ID in a token's header. Nothing is verified.
pub fn signer(token: &str) -> Option<KeyId> {
    Some(KeyId::from_text(&jsonwebtoken::decode_header(token).ok()?.kid?))
}
