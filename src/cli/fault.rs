//! `lodger fault`.

use anyhow::ensure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::management::ManagementClient;
use super::one_line;
use super::output::{Output, aligned};
use crate::{FaultRule, InjectedFault};

pub const EXAMPLES: &str = "\
Examples:
  lodger fault add acme conflict --resource deployments --verb update --count 2
  lodger fault add acme internal-error --user jo --probability 0.1 --seed 7
  lodger fault log acme
  lodger fault clear acme";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a rule after those that the tenant has
    #[command(after_help = "Examples:\n  lodger fault add acme late-watch --resource pods --delay 500ms")]
    Add {
        tenant: String,
        #[command(flatten)]
        rule: FaultRule,
    },
    /// Show a tenant's rules
    #[command(after_help = "Examples:\n  lodger fault list acme")]
    List {
        tenant: String,
        #[command(flatten)]
        output: Output,
    },
    /// Show the faults that have happened, and what repeats each
    #[command(after_help = "Examples:\n  lodger fault log acme -o json")]
    Log {
        tenant: String,
        #[command(flatten)]
        output: Output,
    },
    /// Remove all of a tenant's rules
    #[command(after_help = "Examples:\n  lodger fault clear acme")]
    Clear { tenant: String },
}

fn rules_of(tenant: &Value) -> Vec<Value> {
    tenant["spec"]["faults"].as_array().cloned().unwrap_or_default()
}

impl Command {
    pub async fn run(self, api: &ManagementClient) -> anyhow::Result<()> {
        match self {
            Self::Add { tenant: name, rule } => loop {
                ensure!(rule.probability.is_none_or(f64::is_finite), "--probability must be above 0, and at most 1");
                let tenant = api.get(&name).await??;
                let (mut rules, metadata) =
                    (rules_of(&tenant), json!({"resourceVersion": tenant["metadata"]["resourceVersion"]}));
                rules.push(json!(rule));
                match api.patch(&name, &json!({"metadata": metadata, "spec": {"faults": rules}})).await? {
                    Err(status) if status.is_conflict() => {}
                    patched => {
                        patched?;
                        return Ok(
                            Output { format: None }.tell(&format!("tenant/{name} has rule {}", rules.len() - 1))?
                        );
                    }
                }
            },
            Self::List { tenant, output } => {
                let rules = rules_of(&api.get(&tenant).await??);
                let lines: Vec<_> = rules.iter().enumerate().map(|(at, rule)| format!("{at}   {rule}")).collect();
                let text = if lines.is_empty() { format!("{tenant} has no fault rules.") } else { lines.join("\n") };
                Ok(output.print(&rules.into(), &text)?)
            }
            Self::Log { tenant, output } => {
                let report = api.report(&tenant, "faults").await??;
                let head =
                    ["TIME", "FAULT", "RULE", "MATCH", "SEED", "USER", "VERB", "PATH"].map(String::from).to_vec();
                let row = |own: InjectedFault| {
                    let seed = own.seed.map_or_else(|| "-".to_owned(), |seed| seed.to_string());
                    let (time, fault) = (format!("{:.3}", own.time), format!("{:?}", own.fault));
                    vec![
                        time,
                        fault,
                        own.rule.to_string(),
                        own.request.to_string(),
                        seed,
                        one_line(&own.user),
                        own.verb,
                        one_line(&own.path),
                    ]
                };
                let rows: Vec<_> =
                    [head].into_iter().chain(Vec::deserialize(&report["faults"])?.into_iter().map(row)).collect();
                Ok(output.print(&report, &aligned(&rows))?)
            }
            Self::Clear { tenant } => {
                api.patch(&tenant, &json!({"spec": {"faults": null}})).await??;
                Ok(Output { format: None }.tell(&format!("tenant/{tenant} has no fault rules"))?)
            }
        }
    }
}
