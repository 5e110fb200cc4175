//! Authentication and authorization: keys, certificates, tokens and RBAC.

pub mod credential;
mod der;
mod error;
pub mod escalation;
pub mod keyring;
pub mod keys;
pub mod oidc;
pub mod pki;
pub mod rbac;
pub mod revocation;
pub mod rotation;
pub mod serving;
pub mod token;
