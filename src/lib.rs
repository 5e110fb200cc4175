//! Lodger is a TLS gateway with a virtual Kubernetes API server inside it.

pub mod auth;
pub mod kinds;
pub mod schema;
pub mod status;
pub mod store;
pub mod user;
