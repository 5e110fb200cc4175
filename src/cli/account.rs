//! `lodger account`: users of the management API.

use clap::builder::NonEmptyStringValueParser;

use super::credential::{CredentialFlags, revoke};
use super::management::ManagementClient;
use super::output::Output;
use crate::management::ACCOUNTS;

pub const EXAMPLES: &str = "\
Examples:
  lodger account kubeconfig ci --ttl 90d > ci.kubeconfig
  lodger --kubeconfig ci.kubeconfig tenant create pr-123
  lodger account revoke ci";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a kubeconfig that can create tenants, and see, open and delete only those
    #[command(after_help = "Examples:\n  lodger account kubeconfig ci --ttl 90d > ci.kubeconfig")]
    Kubeconfig {
        /// Its user is account:NAME
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// A group for the management API's RBAC; repeat it for more
        #[arg(long = "group", value_name = "GROUP", default_value = ACCOUNTS)]
        groups: Vec<String>,
        #[command(flatten)]
        flags: CredentialFlags,
    },
    /// Revoke the kubeconfigs that an account has been given; its tenants and their credentials stay
    #[command(after_help = "Examples:\n  lodger account revoke ci\n  lodger account revoke --all")]
    Revoke {
        #[arg(required_unless_present = "all", value_parser = NonEmptyStringValueParser::new())]
        name: Option<String>,
        /// Every credential of the management API; admin.kubeconfig in the data folder is written anew
        #[arg(long, conflicts_with = "name")]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
}

/// The prefix keeps an account from being mistaken for the administrator or a service account, and so for the owner of
/// their tenants.
fn user_of(account: String) -> String {
    if account.starts_with("account:") { account } else { format!("account:{account}") }
}

impl Command {
    pub async fn run(self, api: &ManagementClient) -> anyhow::Result<()> {
        match self {
            Self::Kubeconfig { name, groups, flags } => flags.issue(api, None, Some(user_of(name)), groups).await,
            Self::Revoke { name, all, output } => revoke(api, None, name.map(user_of), all, &output).await,
        }
    }
}
