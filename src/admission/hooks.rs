//! The operator's admission webhooks, which tenants can neither see nor remove.

mod settings;

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Value, json};
use uuid::Uuid;

pub use crate::cluster::hooks::settings::HookSettings;
use crate::cluster::hooks::settings::{FailurePolicy, Stage};
use super::review::{Review, VersionedRequest};
use super::matching::Matcher;
use super::webhooks::answer::{Answer, Reply};
use crate::protocol::body::MAX_BODY_BYTES;
use crate::cluster::{Cluster, client_config};
use crate::protocol::reply;
use crate::outbound::{self, Route};
use crate::status::{Result, Status};

/// The keys in `userInfo.extra` that say whose a request is. What a tenant puts there by impersonation is replaced.
const TENANT_EXTRA: &str = "lodger.dev/tenant";
const TENANT_UID_EXTRA: &str = "lodger.dev/tenant-uid";

/// The mutating ones come first, in the config's order.
#[derive(Default)]
pub struct Hooks(Vec<Hook>);

struct Hook {
    settings: HookSettings,
    route: Route,
    matcher: Matcher,
}

/// A create or an update that is about to be sent to the host.
pub struct HostWrite<'a> {
    /// The group, version and kind.
    pub kind: [&'a str; 3],
    pub resource: &'a str,
    pub subresource: &'a str,
    pub old: Option<&'a Value>,
    pub dry_run: bool,
}

impl HostWrite<'_> {
    fn operation(&self) -> &'static str {
        if self.old.is_some() { "UPDATE" } else { "CREATE" }
    }

    fn show(&self, object: &Value) -> VersionedRequest {
        let ([group, version, kind], metadata) = (self.kind, &object["metadata"]);
        let kind = json!({"group": group, "version": version, "kind": kind});
        let resource = json!({"group": group, "version": version, "resource": self.resource});
        let request = json!({
            "kind": kind, "resource": resource, "subResource": self.subresource,
            "requestKind": kind, "requestResource": resource, "requestSubResource": self.subresource,
            "name": metadata["name"], "namespace": metadata["namespace"], "operation": self.operation(),
            "userInfo": {"username": "lodger"}, "dryRun": self.dry_run,
        });
        VersionedRequest { request, object: object.clone(), old: self.old.cloned().unwrap_or_default() }
    }
}

impl Hooks {
    pub fn new(all: &[HookSettings]) -> anyhow::Result<Self> {
        let mut hooks: Vec<Hook> = Vec::new();
        for settings in all {
            let name = &settings.name;
            anyhow::ensure!(hooks.iter().all(|hook| hook.settings.name != *name), "hooks: two are named {name:?}");
            let route = settings.check().map_err(|error| anyhow::anyhow!("hooks: {name:?}: {error:#}"))?;
            let matcher = serde_json::from_value(json!({"rules": settings.rules}))?;
            hooks.push(Hook { settings: settings.clone(), route, matcher });
        }
        hooks.sort_by_key(|hook| !hook.settings.mutating);
        Ok(Self(hooks))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn at<'a>(&'a self, stage: Stage, cluster: &'a Cluster) -> impl Iterator<Item = &'a Hook> {
        self.0.iter().filter(move |Hook { settings, .. }| {
            settings.stage == stage && (settings.tenants.is_empty() || settings.tenants.contains(&cluster.name))
        })
    }

    /// Comes after the tenant's own webhooks, so it has the last word. `object` is null for a deletion.
    pub(in crate::api) async fn mutate(&self, review: &Review<'_>, object: &mut Value) -> Result<()> {
        let cluster = review.context.cluster;
        for hook in self.at(Stage::Request, cluster).filter(|hook| hook.settings.mutating) {
            let Some(version) = hook.matcher.version(review, object)? else { continue };
            let (warnings, patched) = hook.call(cluster, review.show(object, &version).await?).await?;
            review.context.warnings.add(warnings);
            if let Some(patched) = patched {
                match review.take_back(patched, &version).await {
                    Ok(taken) => *object = taken,
                    Err(status) => hook.fail(cluster, &format!("its patch cannot be used: {}", status.message))?,
                }
            }
        }
        Ok(())
    }

    pub(in crate::api) async fn validate(&self, review: &Review<'_>, object: &Value) -> Result<()> {
        let cluster = review.context.cluster;
        for hook in self.at(Stage::Request, cluster).filter(|hook| !hook.settings.mutating) {
            let Some(version) = hook.matcher.version(review, object)? else { continue };
            review.context.warnings.add(hook.call(cluster, review.show(object, &version).await?).await?.0);
        }
        Ok(())
    }

    fn on_host<'a>(&'a self, cluster: &'a Cluster, write: &'a HostWrite) -> impl Iterator<Item = &'a Hook> {
        let [group, version, _] = write.kind;
        let resource = [write.resource, write.subresource];
        self.at(Stage::Host, cluster)
            .filter(move |hook| hook.matcher.names(write.operation(), [group, version], resource))
    }

    pub fn concern(&self, cluster: &Cluster, write: &HostWrite) -> bool {
        self.on_host(cluster, write).next().is_some()
    }

    /// Gives the object as the hooks want it sent. A patch that `may_become` turns down counts as its hook's failure.
    pub async fn admit_to_host(
        &self,
        cluster: &Cluster,
        write: &HostWrite<'_>,
        mut object: Value,
        may_become: fn(&Value, &Value) -> Result<(), String>,
    ) -> Result<Value> {
        for hook in self.on_host(cluster, write).collect::<Vec<_>>() {
            if let (_, Some(patched)) = hook.call(cluster, write.show(&object)).await? {
                match may_become(&object, &patched) {
                    Ok(()) => object = patched,
                    Err(fault) => hook.fail(cluster, &fault)?,
                }
            }
        }
        Ok(object)
    }
}

impl Hook {
    /// Gives the warnings, and the object if the hook has patched it.
    async fn call(&self, cluster: &Cluster, mut shown: VersionedRequest) -> Result<(Vec<String>, Option<Value>)> {
        let extra = &mut shown.request["userInfo"]["extra"];
        (extra[TENANT_EXTRA], extra[TENANT_UID_EXTRA]) = (json!([cluster.name]), json!([cluster.uid]));
        let deadline = Duration::from_secs(self.settings.timeout_seconds.into());
        let answer = tokio::time::timeout(deadline, self.ask(cluster, &shown)).await;
        let Answer { warnings, verdict } = match answer.unwrap_or_else(|_| Err(format!("no answer in {deadline:?}"))) {
            Ok(answer) => answer,
            Err(fault) => return self.fail(cluster, &fault).map(|()| Default::default()),
        };
        let operations = verdict?;
        if operations.is_empty() {
            return Ok((warnings, None));
        }
        let mut object = shown.object;
        let applied = match serde_json::from_value::<json_patch::Patch>(operations.into()) {
            _ if object.is_null() => Err("a deletion has no object".to_owned()),
            Ok(patch) => json_patch::patch(&mut object, &patch).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        match applied {
            Ok(()) => Ok((warnings, Some(object))),
            Err(fault) => self.fail(cluster, &format!("its patch does not apply: {fault}")).map(|()| (warnings, None)),
        }
    }

    async fn ask(&self, cluster: &Cluster, shown: &VersionedRequest) -> Result<Answer, String> {
        let uid = Uuid::new_v4().to_string();
        let body = Bytes::from(shown.to_review("v1", &uid).to_string());
        let exchange = async {
            let most_bytes = MAX_BODY_BYTES + 2 * body.len();
            let request = Request::post(self.settings.target()).header(CONTENT_TYPE, reply::JSON);
            let request = request.header(ACCEPT, reply::JSON).body(body).map_err(client_config::Error::other)?;
            let response = cluster.installation.dialer.send(self.route.clone(), None, request).await?;
            client_config::succeeded(outbound::read(response, most_bytes).await?)
        };
        let response = exchange.await.map_err(|error| error.to_string())?;
        let reply: Reply =
            serde_json::from_slice(response.body()).map_err(|error| format!("malformed reply: {error}"))?;
        reply.check(&uid, self.settings.mutating)?;
        reply.into_answer(&self.settings.name, self.settings.mutating)
    }

    /// The cause may name the hook's address, so only the log has it.
    fn fail(&self, cluster: &Cluster, fault: &str) -> Result<()> {
        let name = &self.settings.name;
        tracing::warn!(hook = name, tenant = cluster.name, "a hook has failed: {fault}");
        match self.settings.failure_policy {
            FailurePolicy::Ignore => Ok(()),
            FailurePolicy::Fail => Err(Status::internal(format_args!(
                "failed calling webhook {name:?} of Lodger's operator; its log says why"
            ))),
        }
    }
}
