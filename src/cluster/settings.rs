//! The part of a Tenant's `spec` that its API server acts on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::auth::oidc::Oidc;
use crate::duration::HumanDuration;
use crate::isolation::Isolation;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Controllers {
    #[default]
    Builtin,
    /// The workload controllers are off.
    External,
}

/// The part of a Tenant's `spec` that its API server acts on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// External turns the workload controllers off, for those who bring their own or want none.
    pub controllers: Controllers,
    /// Sets the imagePullPolicy of every container to Always.
    pub always_pull_images: bool,
    /// Lets users in with the ID tokens of an OpenID Connect provider. It needs the server to have a domain.
    pub oidc: Option<Oidc>,
    /// What the tenant may do on the host. A field that is absent takes its value from the config file.
    pub isolation: Isolation,
    /// Takes the tenant's pods off the host until it is false again. The API goes on answering.
    pub asleep: bool,
    /// Sets asleep after so long with no request, such as 30m, and clears it at the next request.
    pub sleep_after: Option<HumanDuration>,
    /// The host's resources that the tenant uses as its own, such as certificates.cert-manager.io. The config file declares them.
    pub imports: Vec<String>,
}
