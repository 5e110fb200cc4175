//! Keys and certificates, who a credential stands for, and what they may do.

pub mod credential;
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
