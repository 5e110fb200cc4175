//! `lodger version`.

use std::io::Write;

use anyhow::Context;
use http::Method;

use super::management::ManagementTarget;
use crate::telemetry::VERSION;

pub const EXAMPLES: &str = "\
Examples:
  lodger version

It fails if the two cannot work together.";

pub async fn run(target: ManagementTarget) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "Command: {VERSION}")?;
    let api = target.connect_at_once().await?;
    let own = api.server_version().await?.context("that kubeconfig opens a server that is no Lodger")?;
    writeln!(std::io::stdout(), "Server:  {own}")?;
    api.call(Method::GET, "/api").await??;
    Ok(())
}
