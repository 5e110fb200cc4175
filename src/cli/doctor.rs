//! `lodger doctor`.

use std::process::ExitCode;

use serde::Deserialize;

use super::management::ManagementClient;
use super::one_line;
use super::output::Output;
use crate::cluster::finding::{Finding, Problem};

const EXAMPLES: &str = "\
Examples:
  lodger doctor acme
  lodger doctor acme -o json

It exits with 1 if it finds anything.";

/// Say what keeps a tenant's operators from working, and how to cure it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    tenant: String,
    #[command(flatten)]
    output: Output,
}

impl Doctor {
    pub async fn run(self, management: &ManagementClient) -> anyhow::Result<ExitCode> {
        let diagnosis = management.diagnosis(&self.tenant).await??;
        let findings = Vec::<Finding>::deserialize(&diagnosis["findings"])?;
        let text = match findings.as_slice() {
            [] => format!(
                "Nothing is wrong in {}: no missing resource, refusal, or failing webhook or APIService.",
                self.tenant
            ),
            some => some.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
        };
        self.output.print(&diagnosis, &text)?;
        Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// A tenant wrote parts of these texts, so none of their control characters reaches the terminal.
fn describe(Finding { problem, subject, message, cure, count, last_seen }: &Finding) -> String {
    let what = match problem {
        Problem::MissingResource | Problem::Forbidden => format!("{subject} {message}"),
        Problem::FailingWebhook => format!("The webhook {subject} fails: {message}"),
        Problem::UnavailableApiService => format!("The APIService {subject} is not available: {message}"),
        Problem::FailingPull => format!("The image {subject} cannot be pulled for {message}"),
    };
    let seen = count.zip(*last_seen).map(|(count, last)| format!("\n  Seen: {count}x, last at {last:.0}"));
    format!("{}{}\n  Cure: {}", one_line(&what), seen.unwrap_or_default(), one_line(cure))
}
