//! Finds out whether pods' DNS queries reach Lodger from the pods' own addresses, by which it tells tenants apart.
//!
//! Only a packet can show that. So a pod asks for a name, through a Service like the real one, at a port opened for it.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use hickory_proto::op::Message;
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::time::Instant;
use uuid::Uuid;

use super::client::HostClient;
use super::door::{DNS_PORTS, Porch};
use super::kind::Api;
use super::translate::values_at;
use crate::kinds::defaults;
use crate::kinds::pod::has_ended;

/// For being scheduled and pulling the image.
const START_TIME: Duration = Duration::from_secs(150);
/// For the node to learn of the Service, once the pod runs.
const QUERY_TIME: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const ASK_FOR_EVER: &str = r#"while :; do nslookup "$0" || getent hosts "$0"; sleep 1; done"#;
/// The reasons for which a container waits that need somebody's help.
const STUCK: [&str; 5] =
    ["ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerError"];

pub struct Probe<'a> {
    pub kubeconfig: &'a Path,
    /// The one namespace for all tenants, if there is one.
    pub namespace: Option<&'a str>,
    /// An address of this machine.
    pub address: IpAddr,
    /// One that has `sh`, and `nslookup` or `getent`.
    pub image: &'a str,
}

impl Probe<'_> {
    /// Gives what is wrong with the host's network, and fails if it cannot tell. Whatever it made on the host is deleted,
    /// also after `interrupted`.
    pub async fn run(&self, interrupted: impl Future) -> anyhow::Result<Option<String>> {
        let socket = UdpSocket::bind((self.address, 0)).await;
        let socket =
            socket.with_context(|| format!("cannot listen on {}; run the check on Lodger's machine", self.address))?;
        let client = HostClient::open(self.kubeconfig).await?;
        let porch = Porch { client: &client, shared_namespace: self.namespace };
        let name = format!("lodger-probe-{}", &Uuid::new_v4().simple().to_string()[..12]);
        let verdict = tokio::select! {
            verdict = self.observe(porch, &name, &socket) => verdict,
            _ = interrupted => Err(anyhow::anyhow!("the check was interrupted")),
        };
        for api in [Api::PODS, Api::SLICES, Api::SERVICES] {
            let path = api.path(porch.namespace(), &name);
            let left = || format!("cannot remove the {} {}/{name} from the host", api.kind, porch.namespace());
            if let Some(live) = client.get(&path).await.with_context(left)? {
                client.delete(&path, defaults::text(&live, "metadata.uid"), Some(0)).await.with_context(left)?;
            }
        }
        verdict
    }

    async fn observe(&self, porch: Porch<'_>, name: &str, socket: &UdpSocket) -> anyhow::Result<Option<String>> {
        let metadata = json!({"name": name, "labels": {"lodger.dev/gateway": "probe"}});
        let server = porch.lead_to(socket.local_addr()?, &metadata, &DNS_PORTS).await?;
        let (pod, mut deadline) = (self.pod(&metadata, server), Instant::now() + START_TIME);
        while let Err(error) = porch.client.create(&Api::PODS.path(porch.namespace(), ""), &pod, false).await {
            if !error.awaits_account() || Instant::now() > deadline {
                bail!("the host does not take the probe's pod: {error}");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let (mut source, mut has_run) = (None, false);
        loop {
            if let Ok(asker) = tokio::time::timeout(POLL_INTERVAL, asker_of(name, socket)).await {
                source = Some(asker?);
            }
            let pod = porch.client.get(&Api::PODS.path(porch.namespace(), name)).await?;
            let pod = pod.context("the probe's pod has been deleted")?;
            let own: Vec<IpAddr> = values_at(&pod, "status.podIPs.ip")
                .iter()
                .filter_map(|address| address.as_str()?.parse().ok())
                .collect();
            if let (Some(source), Some(first)) = (source, own.first()) {
                return Ok((!own.contains(&source)).then(|| {
                    format!(
                        "the host applies source NAT: a query from the pod at {first} arrived from {source}, so DNS cannot \
                         tell tenants apart; exempt {} from masquerading, or run Lodger in the host's pod network",
                        self.address
                    )
                }));
            }
            if let Some(why) = failure_of(&pod) {
                bail!("the probe's pod cannot run ({why}); name an image that the host can with --probe-image");
            }
            if !has_run && pod["status"]["phase"] == "Running" {
                (has_run, deadline) = (true, Instant::now() + QUERY_TIME);
            }
            if Instant::now() > deadline {
                let why = values_at(&pod, "status.conditions.message").first().and_then(|why| why.as_str());
                anyhow::ensure!(
                    has_run,
                    "the probe's pod has not started: {}",
                    why.unwrap_or("the host gives no reason")
                );
                return Ok(Some(format!(
                    "no DNS query from a pod reaches {}; check routes and firewalls",
                    self.address
                )));
            }
        }
    }

    /// It meets the `restricted` level, and any quota that asks for limits.
    fn pod(&self, metadata: &Value, server: IpAddr) -> Value {
        let question = format!("{}.cluster.local.", defaults::text(metadata, "name"));
        let container = json!({
            "name": "probe", "image": self.image, "command": ["sh", "-c", ASK_FOR_EVER, question],
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "200m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let spec = json!({
            "containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": false,
            "activeDeadlineSeconds": (START_TIME + QUERY_TIME * 2).as_secs(), "terminationGracePeriodSeconds": 0,
            "dnsPolicy": "None", "dnsConfig": {"nameservers": [server]},
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }
}

/// The source of the next query that is the probe's.
async fn asker_of(name: &str, socket: &UdpSocket) -> std::io::Result<IpAddr> {
    let mut buffer = [0; 512];
    loop {
        let (length, from) = socket.recv_from(&mut buffer).await?;
        let questions = Message::from_vec(&buffer[..length]).map(|query| query.queries).unwrap_or_default();
        if questions.iter().any(|question| question.name.to_ascii().starts_with(name)) {
            return Ok(from.ip().to_canonical());
        }
    }
}

fn failure_of(pod: &Value) -> Option<String> {
    let state = |field: &str| values_at(pod, &format!("status.containerStatuses.state.{field}")).first().copied();
    let stuck = state("waiting").filter(|waiting| STUCK.contains(&defaults::text(waiting, "reason")));
    let cause = stuck.or(state("terminated")).or(has_ended(pod).then_some(&pod["status"]))?;
    let words = format!("{}: {}", defaults::text(cause, "reason"), defaults::text(cause, "message"));
    Some(words.trim_end_matches([':', ' ']).to_owned())
}
