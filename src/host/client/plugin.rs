//! Runs a kubeconfig's `exec` plugin. kube would run it several times for one client, and then keep its certificate.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::auth::pki::certificates_in;
use crate::schema::decode;

/// Long enough for a person to log in.
const RUN_TIME: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecCredentialStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecCredentialStatus {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Replaces the user's plugin with what it prints, and returns when that expires.
pub async fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>> {
    // As in kubectl, a token of the user's own comes first.
    let Some(exec) = user.exec.take().filter(|_| user.token.is_none() && user.token_file.is_none()) else {
        return Ok(None);
    };
    let program = exec.command.as_deref().context("its exec plugin has no command")?;
    let status = run(program, &exec).await.with_context(|| format!("its exec plugin {program} gave no credential"))?;
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    user.token = given(status.token).map(Into::into);
    let mut certificate_end = None;
    match (given(status.client_certificate_data), given(status.client_key_data)) {
        (Some(certificate), Some(key)) => {
            certificate_end = end_of(&certificate);
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        (None, None) if user.token.is_some() => {}
        _ => bail!("its exec plugin {program} gave neither a token nor a certificate with its key"),
    }
    Ok(status.expiration_timestamp.into_iter().chain(certificate_end).min())
}

fn end_of(chain: &str) -> Option<Timestamp> {
    let chain = certificates_in(chain).ok()?;
    let (_, leaf) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    Timestamp::from_second(leaf.validity().not_after.timestamp()).ok()
}

async fn run(program: &str, exec: &ExecConfig) -> Result<ExecCredentialStatus> {
    let interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut request =
        json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    exec.cluster.iter().for_each(|cluster| request["spec"]["cluster"] = json!(cluster));
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten());
    command.envs(exec.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    let child = command.kill_on_drop(true).spawn().map_err(|error| match &exec.install_hint {
        Some(hint) => anyhow!("{error}; {}", Vec::from_iter(hint.split_whitespace()).join(" ")),
        None => error.into(),
    })?;
    let output = tokio::time::timeout(RUN_TIME, child.wait_with_output()).await.context("it did not end")??;
    ensure!(output.status.success(), "it ended with {}", output.status);
    // A parser's error would quote what was printed, which may be a key.
    let printed = decode::yaml(&output.stdout).ok().and_then(|printed| ExecCredential::deserialize(printed.value).ok());
    Ok(printed.context("what it printed is not an ExecCredential with a status")?.status)
}
