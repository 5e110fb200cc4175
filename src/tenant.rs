//! The tenants: their records, their life from creation to removal, and the management API that serves them.

mod host_condition;
mod installation;
mod kind;
mod lifecycle;
mod management;
mod record;
mod registry;
mod spec;

pub use self::installation::InstallationStore;
pub use self::kind::{API_VERSION, TENANTS};
pub use self::management::Issue;
pub use self::registry::{Foundation, Registry};
