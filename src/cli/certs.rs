//! `lodger certs`.

use anyhow::{bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use http::Method;
use jiff::Timestamp;
use serde_json::json;

use super::management::ManagementClient;
use super::output::{self, Output};
use crate::duration::seconds;
use crate::management::{KeyName, Rotation};
use crate::tenant::{Expiries, Expiry};
use crate::unstructured;

pub const EXAMPLES: &str = "\
Examples:
  lodger certs check
  lodger certs rotate ca --overlap 30d
  lodger certs rotate token-key --tenant acme --overlap 1d";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show every CA, certificate and signing key, and fail if one will soon expire
    #[command(after_help = "Examples:\n  lodger certs check\n  lodger certs check --tenant acme --within 90d")]
    Check {
        /// Show this tenant's alone
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        tenant: Option<String>,
        /// How soon is soon
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = seconds)]
        within: u64,
        #[command(flatten)]
        output: Output,
    },
    /// Replace a CA or a signing key, and keep the earlier one good for a time
    #[command(
        after_help = "Examples:\n  lodger certs rotate ca\n  lodger certs rotate client-ca --tenant acme --overlap 7d"
    )]
    Rotate {
        key: KeyName,
        /// Whose key it is
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        tenant: Option<String>,
        /// The key is the management API's
        #[arg(long, conflicts_with = "tenant")]
        management: bool,
        /// How long the earlier one stays good; 0 ends it now [default: 30d]
        #[arg(long, value_name = "DURATION", value_parser = seconds)]
        overlap: Option<u64>,
        #[command(flatten)]
        output: Output,
    },
}

impl Command {
    pub async fn run(self, api: &ManagementClient) -> anyhow::Result<()> {
        match self {
            Self::Check { tenant, within, output } => check(api, tenant, within, &output).await,
            Self::Rotate { key, tenant, management, overlap, output } => {
                ensure!(
                    key == KeyName::Ca || tenant.is_some() || management,
                    "say whose key: --tenant NAME, or --management"
                );
                let answer =
                    api.ask(tenant.as_deref(), "rotation", &Rotation { key, overlap_seconds: overlap }).await?;
                let advice = match key {
                    KeyName::Ca => "; by then, replace every kubeconfig and restart pods that read their CA only once",
                    KeyName::ClientCa => "; by then, replace the kubeconfigs that have client certificates",
                    KeyName::TokenKey => "; by then, replace the tokens that were handed out (pods get new ones)",
                    KeyName::FrontProxyCa => "",
                };
                let [key, retires] = ["spec.key", "status.retires"].map(|field| unstructured::text(&answer, field));
                Ok(output.print(&answer, &format!("{key} rotated; the earlier one retires at {retires}{advice}"))?)
            }
        }
    }
}

async fn check(api: &ManagementClient, tenant: Option<String>, within: u64, output: &Output) -> anyhow::Result<()> {
    let mut found: Expiries = serde_json::from_value(api.call(Method::GET, "/installation/certificates").await??)?;
    if let Some(tenant) = tenant {
        found.items.retain(|item| item.tenant == tenant);
        ensure!(!found.items.is_empty(), "there is no tenant {tenant:?}");
    }
    let soon = Timestamp::now().as_second().saturating_add_unsigned(within);
    let needs_replacing = |item: &Expiry| {
        let is_left = |expires: Timestamp| item.retires.is_none_or(|retires| retires > expires);
        !item.renews && item.expires.is_some_and(|expires| expires.as_second() < soon && is_left(expires))
    };
    let row = |item: &Expiry| {
        let state = match item.retires {
            _ if needs_replacing(item) => "needs replacing".to_owned(),
            Some(retires) => format!("retires at {retires:.0}"),
            None => if item.renews { "renews itself" } else { "ok" }.to_owned(),
        };
        let (tenant, expires) = (if item.tenant.is_empty() { "-" } else { &item.tenant }, item.expires);
        let expires = expires.map_or("never".to_owned(), |expires| expires.to_string());
        vec![item.key.clone(), tenant.to_owned(), expires, state, item.name.replace(char::is_control, " ")]
    };
    let head = ["KEY", "TENANT", "EXPIRES", "STATE", "NAME"].map(String::from).to_vec();
    let rows: Vec<_> = [head].into_iter().chain(found.items.iter().map(row)).collect();
    output.print(&json!(found), &output::aligned(&rows))?;
    if let Some(trouble) = found.trouble {
        bail!("the server still uses the files that it loaded before: {trouble}");
    }
    let due = found.items.iter().filter(|item| needs_replacing(item)).count();
    ensure!(due == 0, "{due} of them will soon expire, or have; see `lodger certs rotate --help`");
    Ok(())
}
