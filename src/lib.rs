//! Lodger is a TLS gateway with a virtual Kubernetes API server inside it.

pub mod kinds;
pub mod schema;
pub mod status;
pub mod user;
