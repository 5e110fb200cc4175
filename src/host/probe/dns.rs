//! Whether pods' DNS queries reach Lodger. A pod asks for a name, through a Service like a tenant's, at a port opened
//! for it.

use std::time::Duration;

use hickory_proto::op::Message;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};

use super::pods::{POLL_INTERVAL, ProbePods, ProbeRole};
use crate::host::gateway_services::writer::DNS_PORTS;

/// How long the node may take to learn of the Service, once the pod runs.
const QUERY_TIME: Duration = Duration::from_secs(45);

/// Returns the problem, if there is one.
pub async fn probe(pods: &ProbePods<'_>, socket: &UdpSocket) -> anyhow::Result<Option<String>> {
    let (address, name) = (socket.local_addr()?, pods.name(ProbeRole::Dns));
    let server = pods.writer().route_to(address, &pods.metadata(ProbeRole::Dns), &DNS_PORTS).await?;
    let script = format!(
        "command -v getent >/dev/null || need nslookup
        while :; do nslookup {name}.cluster.local. || getent hosts {name}.cluster.local.; sleep 1; done"
    );
    pods.start(ProbeRole::Dns, &script, Some(server)).await?;
    let began = Instant::now();
    while began.elapsed() < QUERY_TIME {
        if let Ok(received) = timeout(POLL_INTERVAL, await_query(&name, socket)).await {
            return Ok(received.map(|()| None)?);
        }
        pods.require_healthy(ProbeRole::Dns).await?;
    }
    Ok(Some(format!("no DNS query from a pod reaches {}; check routes and firewalls", address.ip())))
}

async fn await_query(name: &str, socket: &UdpSocket) -> std::io::Result<()> {
    let mut buffer = [0; 512];
    loop {
        let length = socket.recv(&mut buffer).await?;
        let questions = Message::from_vec(&buffer[..length]).map(|query| query.queries).unwrap_or_default();
        if questions.iter().any(|question| question.name.to_ascii().starts_with(name)) {
            return Ok(());
        }
    }
}
