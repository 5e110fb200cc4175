//! Tracks which of a tenant's credentials are revoked.
//!
//! Lodger keeps no list of the credentials that it issues. Instead each carries a generation: the number of revocations
//! before it was issued. That tells one issued just after a revocation from one issued just before, without a clock.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::PkiError;
use super::keys::KeyId;

const MAX_REVOKED_USERS: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub(super) u32);

impl Generation {
    pub(super) fn is_first(&self) -> bool {
        self.0 == 0
    }
}

/// The facts about a credential that show later whether it has been revoked. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The authenticated user's name, before any impersonation.
    pub user: String,
    pub source: CredentialSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CredentialSource {
    Own {
        signer: KeyId,
        generation: Generation,
    },
    /// An OIDC token, and its `iat` if it has one.
    Issuer {
        url: String,
        issued: Option<i64>,
    },
    /// A certificate from a CA that is not Lodger's. It cannot be revoked, as in Kubernetes.
    ClientCa,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revocations {
    generation: Generation,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    users: BTreeMap<String, Revoked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    everyone: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Revoked {
    before: Generation,
    at: Timestamp,
}

impl Revocations {
    /// The generation of the credentials that are issued now.
    pub(super) fn generation(&self) -> Generation {
        self.generation
    }

    pub fn add(&mut self, user: &str, now: Timestamp) -> Result<(), PkiError> {
        let has_room = self.users.len() < MAX_REVOKED_USERS || self.users.contains_key(user);
        let next = self.generation.0.checked_add(1).filter(|_| has_room);
        self.generation.0 = next.ok_or(PkiError::Unusable("1000 users are revoked already; revoke all credentials"))?;
        self.users.insert(user.to_owned(), Revoked { before: self.generation, at: now });
        Ok(())
    }

    /// The state after all credentials are revoked. The keys have been replaced, so only OIDC tokens are left to
    /// refuse.
    pub(super) fn of_everyone(now: Timestamp) -> Self {
        Self { everyone: Some(now), ..Self::default() }
    }

    pub(super) fn cover(&self, credential: &Provenance) -> bool {
        let own = self.users.get(&credential.user);
        match credential.source {
            CredentialSource::Own { generation, .. } => own.is_some_and(|own| generation < own.before),
            CredentialSource::ClientCa => false,
            CredentialSource::Issuer { issued, .. } => {
                let last = own.map(|own| own.at).max(self.everyone);
                last.is_some_and(|last| issued.is_none_or(|issued| issued <= last.as_second()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_issuers_token_must_show_that_it_is_newer() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let token = |user: &str, issued| Provenance {
            user: user.into(),
            source: CredentialSource::Issuer { url: String::new(), issued },
        };
        assert!(!Revocations::default().cover(&token("jo", None)));
        let mut revocations = Revocations::of_everyone(at(10));
        revocations.add("jo", at(20)).unwrap();
        for (user, issued, revoked) in [
            ("jo", Some(20), true),
            ("jo", Some(21), false),
            ("al", Some(10), true),
            ("al", Some(11), false),
            ("al", None, true),
        ] {
            assert_eq!(revocations.cover(&token(user, issued)), revoked, "{user} {issued:?}");
        }
    }

    #[test]
    fn the_list_is_bounded() {
        let mut revocations = Revocations::default();
        let added = (0..2000).take_while(|user| revocations.add(&user.to_string(), Timestamp::UNIX_EPOCH).is_ok());
        assert_eq!(added.count(), MAX_REVOKED_USERS);
        revocations.add("7", Timestamp::UNIX_EPOCH).unwrap();
    }
}
