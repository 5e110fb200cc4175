//! Checks that the host enforces NetworkPolicies, without which the fence has no effect.
//!
//! One pod calls another again and again. The calls must fail while either pod's policy forbids them, and succeed
//! before and after, which shows that the policy was the cause.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::pods::{POLL_INTERVAL, ProbePods, ProbeRole};

const PORT: u16 = 8080;
/// How long a change to a policy may take to have effect.
const ENFORCEMENT_TIME: Duration = Duration::from_secs(30);
/// How many calls in a row must end alike.
const CALLS: usize = 3;
const REACHED: &str = "reached";
const FAILED: &str = "failed";

/// Returns the problem, if there is one.
pub async fn probe(pods: &ProbePods<'_>) -> anyhow::Result<Option<String>> {
    let serve = format!("need httpd; echo >/tmp/index.html; exec httpd -f -p {PORT} -h /tmp");
    let server = SocketAddr::new(pods.start(ProbeRole::Server, &serve, None).await?, PORT);
    let call = format!(
        "need wget timeout; unset http_proxy; exec 2>/dev/null
        while :; do timeout 2 wget -q -O /dev/null http://{server}/ && echo {REACHED} || echo {FAILED}; sleep 0.3; done"
    );
    pods.start(ProbeRole::Client, &call, None).await?;
    require_open(pods).await?;
    for (role, direction) in [(ProbeRole::Server, "ingress"), (ProbeRole::Client, "egress")] {
        pods.allow(role, direction, false).await?;
        if !calls_end(pods, FAILED).await? {
            return Ok(Some(format!(
                "the host does not enforce NetworkPolicies: a pod reached another though a policy denied all \
                 {direction}, so tenants could reach each other; install a network plugin that enforces them and remove \
                 any policy that allows everything, or do without the fence by setting `isolation.network.fence: false`"
            )));
        }
        pods.allow(role, direction, true).await?;
        require_open(pods).await?;
    }
    Ok(None)
}

async fn require_open(pods: &ProbePods<'_>) -> anyhow::Result<()> {
    ensure!(
        calls_end(pods, REACHED).await?,
        "one of the probe's pods does not reach the other, though their policies allow it; check the pod network"
    );
    Ok(())
}

/// Whether the calls start to have this outcome before the timeout.
async fn calls_end(pods: &ProbePods<'_>, outcome: &str) -> anyhow::Result<bool> {
    let began = Instant::now();
    while began.elapsed() < ENFORCEMENT_TIME {
        pods.require_healthy(ProbeRole::Server).await?;
        pods.require_healthy(ProbeRole::Client).await?;
        if pods.last_lines(ProbeRole::Client, CALLS).await?.lines().eq([outcome; CALLS]) {
            return Ok(true);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(false)
}
