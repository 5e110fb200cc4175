//! The client of the management API, and the flags that locate it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::DEFAULT_DATA_DIR;
use crate::gateway::version;
use crate::kubeconfig;
use crate::management::KubeconfigRequest;
use crate::protocol::reply::JSON;
use crate::server::ADMIN_KUBECONFIG;
use crate::status::Status;
use crate::telemetry::VERSION;
use crate::tenant::API_VERSION;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
/// Longer than the server's own deadline, so that its answer comes first.
const PATIENCE: Duration = Duration::from_secs(70);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Target {
    /// The server's data folder [default: .lodger]
    #[arg(long, global = true, env = "LODGER_DATA_DIR", value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
    /// A kubeconfig for the management API [default: admin.kubeconfig in the data folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl Target {
    pub async fn connect(self) -> anyhow::Result<ManagementClient> {
        let in_folder = self.data_dir.unwrap_or_else(|| DEFAULT_DATA_DIR.into()).join(ADMIN_KUBECONFIG);
        ensure!(
            self.kubeconfig.is_some() || in_folder.exists(),
            "there is no {}; start `lodger serve` here, or name its --data-dir or its admin --kubeconfig",
            in_folder.display()
        );
        let path = self.kubeconfig.unwrap_or(in_folder);
        let mut config = kubeconfig::read(&path).await?;
        config.default_retry = false;
        config.headers.push((version::HEADER, version::PROTOCOL.into()));
        let url = config.cluster_url.to_string();
        let client =
            kube::Client::try_from(config).with_context(|| format!("cannot use the kubeconfig {}", path.display()))?;
        Ok(ManagementClient { client, url })
    }
}

pub struct ManagementClient {
    client: kube::Client,
    url: String,
}

/// The server's answer, once it has been reached.
pub type Answer = anyhow::Result<Result<Value, Status>>;

/// A request's body.
struct Sent {
    media_type: &'static str,
    bytes: Bytes,
}

const NOTHING: Sent = Sent { media_type: JSON, bytes: Bytes::new() };

impl Sent {
    fn json(media_type: &'static str, value: &Value) -> Self {
        Self { media_type, bytes: value.to_string().into() }
    }
}

pub fn path_of(name: &str) -> String {
    format!("/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

impl ManagementClient {
    pub async fn create(&self, tenant: &Value) -> Answer {
        self.post(&format!("/apis/{API_VERSION}/tenants"), tenant).await
    }

    pub async fn get(&self, name: &str) -> Answer {
        self.send(Method::GET, &path_of(name), JSON).await
    }

    /// All tenants, or with a name that one.
    pub async fn list(&self, name: Option<&str>, as_table: bool) -> Answer {
        self.send(Method::GET, &name.map(path_of).unwrap_or_default(), if as_table { TABLE } else { JSON }).await
    }

    pub async fn patch(&self, name: &str, patch: &Value) -> Answer {
        self.merge(&format!("/apis/{API_VERSION}/tenants{}", path_of(name)), patch).await
    }

    pub async fn delete(&self, name: &str) -> Answer {
        self.send(Method::DELETE, &path_of(name), JSON).await
    }

    pub async fn diagnosis(&self, name: &str) -> Answer {
        self.send(Method::GET, &format!("{}/diagnosis", path_of(name)), JSON).await
    }

    /// Posts to a tenant's subresource, or with no tenant to the same for the management API itself.
    pub async fn ask(&self, tenant: Option<&str>, action: &str, spec: &impl Serialize) -> anyhow::Result<Value> {
        let owner =
            tenant.map_or("/installation".into(), |name| format!("/apis/{API_VERSION}/tenants{}", path_of(name)));
        Ok(self
            .exchange(Method::POST, &format!("{owner}/{action}"), JSON, Sent::json(JSON, &json!({"spec": spec})))
            .await??)
    }

    pub async fn kubeconfig(&self, tenant: Option<&str>, issue: &KubeconfigRequest) -> anyhow::Result<String> {
        let answer = self.ask(tenant, "kubeconfig", issue).await?;
        answer["status"]["kubeconfig"].as_str().map(String::from).context("the server's answer holds no kubeconfig")
    }

    pub async fn call(&self, method: Method, path: &str) -> Answer {
        self.exchange(method, path, JSON, NOTHING).await
    }

    /// For any kind. `path` is that of its collection.
    pub async fn post(&self, path: &str, object: &Value) -> Answer {
        let path = format!("{path}?fieldValidation=Strict&fieldManager=lodger");
        self.exchange(Method::POST, &path, JSON, Sent::json(JSON, object)).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Answer {
        let sent = Sent::json("application/merge-patch+json", patch);
        self.exchange(Method::PATCH, &format!("{path}?fieldManager=lodger"), JSON, sent).await
    }

    pub async fn table(&self, path: &str) -> Answer {
        self.exchange(Method::GET, path, TABLE, NOTHING).await
    }

    pub async fn download(&self, path: &str) -> anyhow::Result<Body> {
        let (code, body) = self.open(Method::GET, path, JSON, NOTHING).await?;
        if code.is_success() { Ok(body) } else { Err(self.refusal(code, body).await?.into()) }
    }

    pub async fn upload(&self, path: &str, bytes: Bytes) -> Answer {
        self.exchange(Method::POST, path, JSON, Sent { media_type: "application/octet-stream", bytes }).await
    }

    async fn send(&self, method: Method, rest: &str, accept: &str) -> Answer {
        self.exchange(method, &format!("/apis/{API_VERSION}/tenants{rest}"), accept, NOTHING).await
    }

    /// Nothing if the server is no Lodger.
    pub async fn server_version(&self) -> anyhow::Result<Option<String>> {
        let (code, body) = self.open(Method::GET, "/version", JSON, NOTHING).await?;
        ensure!(code.is_success(), "{} answered {code}", self.url);
        let bytes = self.patiently(body.collect_bytes()).await?;
        let told: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(told["gitVersion"].as_str().and_then(|whole| Some(whole.split_once("+lodger.")?.1.to_owned())))
    }

    /// For a request that the server has not understood: both versions, if they differ.
    async fn other_version(&self) -> Option<String> {
        let own = self.server_version().await.ok()?.filter(|own| own != VERSION)?;
        Some(format!("this command is Lodger {VERSION} and the server is {own}"))
    }

    /// Fails if the server is silent for too long, or out of reach.
    async fn patiently<T>(&self, step: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
        let outcome = tokio::time::timeout(PATIENCE, step).await.map_err(|_| anyhow!("no answer"));
        outcome.and_then(|outcome| Ok(outcome?)).map_err(|error| {
            let cause = error.root_cause().to_string();
            let cure = if cause.contains("certificate") {
                "use a current kubeconfig of the server at that address"
            } else {
                "is `lodger serve` running?"
            };
            anyhow!("cannot reach Lodger at {}: {cause}; {cure}", self.url)
        })
    }

    async fn open(&self, method: Method, path: &str, accept: &str, sent: Sent) -> anyhow::Result<(StatusCode, Body)> {
        let request = Request::builder().method(method).uri(path).header(ACCEPT, accept);
        let request = request.header(CONTENT_TYPE, sent.media_type).body(sent.bytes.into())?;
        let (head, body) = self.patiently(self.client.send(request)).await?.into_parts();
        ensure!(
            head.status != 401,
            "{} does not accept that kubeconfig's credential; use {ADMIN_KUBECONFIG} from its data folder",
            self.url
        );
        Ok((head.status, body))
    }

    async fn exchange(&self, method: Method, path: &str, accept: &str, sent: Sent) -> Answer {
        let (code, body) = self.open(method, path, accept, sent).await?;
        if !code.is_success() {
            return self.refusal(code, body).await.map(Err);
        }
        let bytes = self.patiently(body.collect_bytes()).await?;
        Ok(Ok(serde_json::from_slice(&bytes).with_context(|| format!("{} did not answer in JSON", self.url))?))
    }

    async fn refusal(&self, code: StatusCode, body: Body) -> anyhow::Result<Status> {
        let bytes = self.patiently(body.collect_bytes()).await?;
        let status = serde_json::from_slice::<Status>(&bytes).ok();
        let is_not_served = code == 404
            && status
                .as_ref()
                .is_none_or(|status| status.details.as_ref().is_none_or(|details| details.kind.is_empty()));
        if (is_not_served || [400, 405, 415, 422].contains(&code.as_u16()))
            && let Some(versions) = self.other_version().await
        {
            let refusal = status.map_or_else(|| code.to_string(), |status| status.to_string());
            bail!("{refusal} ({versions}, so one may lack what the other asks for)");
        }
        ensure!(
            !is_not_served,
            "that kubeconfig does not open Lodger's management API; use {ADMIN_KUBECONFIG} from the data folder"
        );
        status.with_context(|| format!("{} answered {code}", self.url))
    }
}
