//! What a hostile tenant can do within its default limits. `hostile` and `soak` both draw on it.

mod abuser;
mod arsenal;
mod floods;
mod schemas;
mod workloads;

use anyhow::Result;
use clap::ValueEnum;

pub use self::abuser::Abuser;
pub use self::arsenal::Arsenal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Abuse {
    WideSchemas,
    Patterns,
    Openapi,
    Replicas,
    Services,
    Rewrites,
    Webhooks,
    Clones,
    LargeBodies,
    Unread,
    Connections,
    Labels,
    Rbac,
    LargeClones,
    Idle,
}

impl Abuse {
    pub fn title(self) -> &'static str {
        match self {
            Self::WideSchemas => "CRDs of 40,000 fields",
            Self::Patterns => "CRDs with costly patterns",
            Self::Openapi => "many tenants' `/openapi/v2`",
            Self::Replicas => "Deployments of a million large pods",
            Self::Services => "the deletion of pods among many Services",
            Self::Rewrites => "patches of a 1 MB ConfigMap",
            Self::Webhooks => "hanging webhooks",
            Self::Clones => "clones of a tenant with CRDs",
            Self::LargeBodies => "a flood of large bodies",
            Self::Unread => "unread lists and watches",
            Self::Connections => "many connections",
            Self::Labels => "huge sets of labels",
            Self::Rbac => "RBAC churn",
            Self::LargeClones => "clones of a large tenant",
            Self::Idle => "a large tenant that comes and goes",
        }
    }

    /// Stores what the rounds need.
    pub async fn prepare(self, abuser: &Abuser<'_>) -> Result<()> {
        match self {
            Self::Services => workloads::store_services_and_pods(abuser).await,
            Self::Webhooks => workloads::add_hanging_webhook(abuser).await,
            Self::Clones => schemas::install_operators(abuser).await,
            Self::Unread | Self::LargeClones | Self::Idle => floods::send_large_bodies(abuser).await,
            _ => Ok(()),
        }
    }

    /// Does it once. A refusal is no error, but a request that the server finds malformed is.
    pub async fn round(self, abuser: &Abuser<'_>) -> Result<()> {
        match self {
            Self::WideSchemas => schemas::define(abuser, &abuser.arsenal.wide_definition, 26).await,
            Self::Patterns => schemas::define(abuser, &abuser.arsenal.patterned_definition, 200).await,
            Self::Openapi => schemas::read_documents(abuser).await,
            Self::Replicas => workloads::deploy_millions(abuser).await,
            Self::Services => workloads::delete_pods(abuser).await,
            Self::Rewrites => floods::rewrite(abuser).await,
            Self::Webhooks => workloads::occupy_controllers(abuser).await,
            Self::Clones => schemas::multiply(abuser).await,
            Self::LargeBodies => floods::send_large_bodies(abuser).await,
            Self::Unread => floods::leave_unread(abuser).await,
            Self::Connections => floods::connect(abuser).await,
            Self::Labels => floods::label(abuser).await,
            Self::Rbac => floods::churn_roles(abuser).await,
            Self::LargeClones => floods::clone_and_delete(abuser).await,
            Self::Idle => floods::leave_and_return(abuser).await,
        }
    }
}
