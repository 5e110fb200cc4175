//! What the commands that issue and revoke credentials have in common.

use jiff::{Span, SpanRelativeTo};

use super::management::Management;
use super::output::Output;
use crate::kubeconfig;
use crate::schema::decode;
use crate::tenant::{Issue, Revocation};

#[derive(clap::Args)]
pub struct Terms {
    /// How long the credential lasts, such as 90m, 8h or 30d [default: 365d]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    ttl: Option<u64>,
    /// Use a bearer token in place of a client certificate, as a proxy that ends TLS needs
    #[arg(long)]
    token: bool,
    /// Add it to your own kubeconfig ($KUBECONFIG, or ~/.kube/config) instead of printing it
    #[arg(long, conflicts_with = "format")]
    merge: bool,
    /// The name of its context, cluster and user
    #[arg(long, value_name = "NAME", requires = "merge", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Terms {
    /// With no tenant, the credential is for the management API.
    pub async fn issue(
        self,
        api: &Management,
        tenant: Option<&str>,
        user: Option<String>,
        groups: Vec<String>,
    ) -> anyhow::Result<()> {
        let text =
            api.kubeconfig(tenant, &Issue { token: self.token, user, groups, expiration_seconds: self.ttl }).await?;
        let issued = decode::yaml(text.as_bytes())?.value;
        if self.merge {
            return Ok(self.output.tell(&kubeconfig::merge(&issued, self.context.as_deref())?.to_string())?);
        }
        Ok(self.output.print(&issued, &text)?)
    }
}

pub async fn revoke(
    api: &Management,
    tenant: Option<&str>,
    user: Option<String>,
    all: bool,
    output: &Output,
) -> anyhow::Result<()> {
    let which = user.as_ref().map_or("all credentials".to_owned(), |user| format!("the credentials of {user:?}"));
    let answer = api.ask(tenant, "revocation", &Revocation { user, all }).await?;
    let place = tenant.map_or("the management API".to_owned(), |name| format!("tenant/{name}"));
    Ok(output.print(&answer, &format!("revoked {which} in {place}"))?)
}

/// Parses a duration that is a whole number of seconds.
pub fn seconds(text: &str) -> Result<u64, &'static str> {
    let span = if text == "0" { Some(Span::new()) } else { text.parse::<Span>().ok() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let whole = duration.filter(|duration| duration.subsec_nanos() == 0);
    whole.and_then(|whole| whole.as_secs().try_into().ok()).ok_or("it is not a duration like 45s, 90m, 8h or 30d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_of_fixed_length() {
        for (text, expected) in
            [("0", 0), ("45s", 45), ("1h30m", 5400), ("1.5h", 5400), ("30d", 2_592_000), ("1w", 604_800)]
        {
            assert_eq!(seconds(text), Ok(expected), "{text}");
        }
        for text in ["", "60", "-1h", "1y", "1mo", "10ms", "soon"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
