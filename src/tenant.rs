//! The tenants: their records, their life from creation to removal, and the management API that serves them.

mod addresses;
mod certificates;
mod clone;
mod credentials;
mod errands;
mod expiry;
mod export;
mod host_condition;
<<<<<<< HEAD
mod idleness;
=======
mod import_condition;
>>>>>>> 35fb7c5 (Let tenants import the host's custom resources)
mod installation;
mod issue;
mod key_change;
mod kind;
mod lifecycle;
mod management;
mod manifests;
mod opening;
mod ownership;
mod planting;
mod preparation;
mod record;
mod registry;
mod restore;
mod seed;
pub mod snapshot;
mod spec;
mod tenure;
mod transfer;

pub use self::addresses::Addresses;
pub use self::certificates::{Certificates, Expiries, Expiry};
pub use self::clone::CLONED;
pub use self::installation::InstallationStore;
pub use self::issue::{ADMIN, Issue};
pub use self::key_change::{KeyName, Revocation, Rotation};
pub use self::kind::{API_VERSION, TENANTS};
pub use self::manifests::objects_in;
pub use self::ownership::{ACCOUNTS, HARMLESS_FIELDS};
pub use self::preparation::REFUSED;
pub use self::registry::{Foundation, Registry};
pub use self::seed::seed;
pub use self::tenure::{ROUTING_TIME, Route};
