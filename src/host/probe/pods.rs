//! The pods of one check, in a namespace such as tenants have.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use http::Request;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::host::client::{self, HostClient, MERGE_PATCH};
use crate::host::gateway_services::writer::ServiceWriter;
use crate::host::kind::Api;
use crate::host::view::{meta, values_at};
use crate::isolation::Isolation;
use crate::kinds::optional::OptionalText;
use crate::kinds::pod::has_ended;
use crate::status::Result;
use crate::unstructured;

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Until a kubelet has taken the pod up.
const SCHEDULING_TIME: Duration = Duration::from_secs(30);
/// For pulling the image too.
const START_TIME: Duration = Duration::from_secs(150);
/// Ends the pods of a check that was killed.
const LIFETIME: Duration = Duration::from_secs(600);
/// The reasons for which a container waits that need somebody's help.
const STUCK: [&str; 5] =
    ["ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerError"];
const CONTAINER: &str = "probe";
const NAME_LABEL: &str = "lodger.dev/probe";
const PRELUDE: &str =
    r#"need() { for tool; do command -v $tool >/dev/null || { echo "it has no $tool"; exit 1; }; done; }"#;

#[derive(Clone, Copy)]
pub enum Role {
    Server,
    Client,
    Dns,
}

pub struct ProbePods<'a> {
    client: &'a HostClient,
    shared_namespace: Option<&'a str>,
    isolation: &'a Isolation,
    image: &'a str,
    /// Begins the name of each object. Without a shared namespace, it is the name of the check's own.
    id: String,
}

impl<'a> ProbePods<'a> {
    pub fn new(
        client: &'a HostClient,
        shared_namespace: Option<&'a str>,
        isolation: &'a Isolation,
        image: &'a str,
    ) -> Self {
        let id = format!("lodger-probe-{}", &Uuid::new_v4().simple().to_string()[..12]);
        Self { client, shared_namespace, isolation, image, id }
    }

    fn namespace(&self) -> &str {
        self.shared_namespace.unwrap_or(&self.id)
    }

    pub fn writer(&self) -> ServiceWriter<'_> {
        ServiceWriter { client: self.client, shared_namespace: Some(self.namespace()) }
    }

    /// Of a pod, and of each object that goes with it.
    pub fn name(&self, role: Role) -> String {
        let suffix = match role {
            Role::Server => "server",
            Role::Client => "client",
            Role::Dns => "dns",
        };
        format!("{}-{suffix}", self.id)
    }

    pub fn metadata(&self, role: Role) -> Value {
        metadata(&self.name(role))
    }

    fn path(&self, api: Api, role: Role) -> String {
        api.path(self.namespace(), &self.name(role))
    }

    pub async fn make_namespace(&self) -> anyhow::Result<()> {
        if self.shared_namespace.is_none() {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata(&self.id)});
            let made = self.client.create(&Api::NAMESPACES.path("", ""), &namespace, false).await;
            made.context("the host does not take the probe's namespace")?;
        }
        Ok(())
    }

    /// Runs a shell script, which may call `need TOOL...`, and gives the pod's address. Like a tenant's pods, it has a
    /// policy that allows it what it needs, so a default denial of the operator's does not hold it up.
    pub async fn start(&self, role: Role, script: &str, name_server: Option<IpAddr>) -> anyhow::Result<IpAddr> {
        let spec = json!({
            "podSelector": {"matchLabels": {NAME_LABEL: self.name(role)}},
            "policyTypes": ["Ingress", "Egress"], "ingress": [{}], "egress": [{}],
        });
        let (api, metadata) = (Api::POLICIES, self.metadata(role));
        let policy = json!({"apiVersion": api.api_version(), "kind": api.kind, "metadata": metadata, "spec": spec});
        let made = self.client.create(&api.path(self.namespace(), ""), &policy, false).await;
        made.context("the host does not take the probe's NetworkPolicy")?;

        let (pod, began) = (self.pod(role, script, name_server), Instant::now());
        while let Err(error) = self.client.create(&Api::PODS.path(self.namespace(), ""), &pod, false).await {
            if !error.awaits_account() || began.elapsed() > SCHEDULING_TIME {
                bail!("the host does not take the probe's pod: {error}");
            }
            sleep(POLL_INTERVAL).await;
        }
        self.await_running(role).await
    }

    async fn await_running(&self, role: Role) -> anyhow::Result<IpAddr> {
        let began = Instant::now();
        loop {
            let pod = self.require_sound(role).await?;
            if let ("Running", Ok(address)) =
                (unstructured::text(&pod, "status.phase"), unstructured::text(&pod, "status.podIP").parse())
            {
                return Ok(address);
            }
            let why = values_at(&pod, "status.conditions.message").first().and_then(|why| why.as_str());
            let why = why.unwrap_or("the host gives no reason");
            if values_at(&pod, "status.containerStatuses").is_empty() && began.elapsed() > SCHEDULING_TIME {
                bail!("no node of the host runs the probe's pod ({why}); check again when tenants' pods have a node");
            }
            if began.elapsed() > START_TIME {
                bail!("the probe's pod has not started: {why}");
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Gives a pod, unless it has ended or cannot start.
    pub async fn require_sound(&self, role: Role) -> anyhow::Result<Value> {
        let pod = self.client.get(&self.path(Api::PODS, role)).await?.context("the probe's pod has been deleted")?;
        match failure_of(&pod) {
            Some(why) => {
                bail!("the probe's pod cannot run ({why}); name a BusyBox that the host has with --probe-image")
            }
            None => Ok(pod),
        }
    }

    /// Sets the `ingress` or `egress` of a pod's policy to allow everything or nothing.
    pub async fn allow(&self, role: Role, direction: &str, is_allowed: bool) -> anyhow::Result<()> {
        let patch = json!({"spec": {direction: is_allowed.then(|| json!([{}]))}});
        let changed = self.client.patch(&self.path(Api::POLICIES, role), MERGE_PATCH, &patch, false).await;
        changed.map(drop).context("cannot change the probe's NetworkPolicy")
    }

    pub async fn last_lines(&self, role: Role, count: usize) -> anyhow::Result<String> {
        let path = format!("{}/log?container={CONTAINER}&tailLines={count}", self.path(Api::PODS, role));
        let request = Request::get(path).body(Body::empty())?;
        let read = async { client::read(client::succeeded(self.client.send(request).await?).await?).await };
        let log = tokio::time::timeout(client::CALL_TIME, read).await.map_err(anyhow::Error::from);
        let log = log.and_then(|log| Ok(log?)).context("cannot read the log of the probe's pod")?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// Tries each object, even after one has failed.
    pub async fn remove_all(&self) -> anyhow::Result<()> {
        let roles = [Role::Server, Role::Client, Role::Dns];
        let objects = [Api::PODS, Api::POLICIES].into_iter().flat_map(|api| roles.map(|role| self.path(api, role)));
        let objects = objects.chain([Api::SLICES, Api::SERVICES].map(|api| self.path(api, Role::Dns)));
        let namespace = self.shared_namespace.is_none().then(|| Api::NAMESPACES.path("", &self.id));
        let removals = objects.chain(namespace).map(async |path| {
            let Some(live) = self.client.get(&path).await? else { return Ok(()) };
            self.client.delete(&path, meta(&live).uid(), Some(0)).await
        });
        let removed: Result<(), _> = futures::future::join_all(removals).await.into_iter().collect();
        removed.with_context(|| {
            format!("cannot remove all of {}* from the host's namespace {}", self.id, self.namespace())
        })
    }

    /// It runs where tenants' pods do, and meets the `restricted` level and any quota that asks for limits.
    fn pod(&self, role: Role, script: &str, name_server: Option<IpAddr>) -> Value {
        let container = json!({
            "name": CONTAINER, "image": self.image, "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", format!("{PRELUDE}\n{script}")], "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "200m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let mut spec = json!({
            "containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": false,
            "enableServiceLinks": false, "activeDeadlineSeconds": LIFETIME.as_secs(), "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "nodeSelector": self.isolation.node_selector, "tolerations": self.isolation.forced_tolerations(),
            "runtimeClassName": self.isolation.runtime_class_name.given(),
        });
        if let Some(server) = name_server {
            unstructured::put(&mut spec, "dnsPolicy", "None");
            unstructured::put(&mut spec, "dnsConfig.nameservers", json!([server]));
        }
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": self.metadata(role), "spec": spec})
    }
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {"lodger.dev/gateway": "probe", NAME_LABEL: name}})
}

fn failure_of(pod: &Value) -> Option<String> {
    let state = |field: &str| values_at(pod, &format!("status.containerStatuses.state.{field}")).first().copied();
    let stuck = state("waiting").filter(|waiting| STUCK.contains(&unstructured::text(waiting, "reason")));
    let cause = stuck.or(state("terminated")).or(has_ended(pod).then_some(&pod["status"]))?;
    let words = format!("{}: {}", unstructured::text(cause, "reason"), unstructured::text(cause, "message"));
    Some(words.trim_end_matches([':', ' ', '\n']).replace('\n', " "))
}
