//! The tenants: their records, their life from creation to removal, and the management API that serves them.

mod addresses;
mod certificates;
mod credentials;
mod errands;
mod host_condition;
mod installation;
mod issue;
mod key_change;
mod kind;
mod lifecycle;
mod management;
mod opening;
mod ownership;
mod record;
mod registry;
mod spec;
mod tenure;

pub use self::addresses::Addresses;
pub use self::certificates::{Certificates, Expiries, Expiry};
pub use self::installation::InstallationStore;
pub use self::issue::{ADMIN, Issue};
pub use self::key_change::{KeyName, Revocation, Rotation};
pub use self::kind::{API_VERSION, TENANTS};
pub use self::ownership::ACCOUNTS;
pub use self::registry::{Foundation, Registry};
pub use self::tenure::{ROUTING_TIME, Route};
