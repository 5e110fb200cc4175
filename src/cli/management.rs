//! Finds the management API and talks to it.

mod transfer;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::reply::JSON;
use crate::config::DEFAULT_DATA_DIR;
use crate::kubeconfig;
use crate::server::ADMIN_KUBECONFIG;
use crate::status::Status;
use crate::tenant::{API_VERSION, Issue};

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
    pub async fn connect(self) -> anyhow::Result<Management> {
        let in_folder = self.data_dir.unwrap_or_else(|| DEFAULT_DATA_DIR.into()).join(ADMIN_KUBECONFIG);
        ensure!(
            self.kubeconfig.is_some() || in_folder.exists(),
            "there is no {}; start `lodger serve` here, or name its --data-dir or its admin --kubeconfig",
            in_folder.display()
        );
        let path = self.kubeconfig.unwrap_or(in_folder);
        let mut config = kubeconfig::read(&path).await?;
        config.default_retry = false;
        let url = config.cluster_url.to_string();
        let client =
            kube::Client::try_from(config).with_context(|| format!("cannot use the kubeconfig {}", path.display()))?;
        Ok(Management { client, url })
    }
}

pub struct Management {
    client: kube::Client,
    url: String,
}

/// The server's answer, once it has been reached.
pub type Answer = anyhow::Result<Result<Value, Status>>;

fn path_of(name: &str) -> String {
    format!("/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

impl Management {
    pub async fn create(&self, tenant: &Value) -> Answer {
        self.send(Method::POST, "?fieldValidation=Strict&fieldManager=lodger", JSON, Some(tenant)).await
    }

    pub async fn get(&self, name: &str) -> Answer {
        self.send(Method::GET, &path_of(name), JSON, None).await
    }

    /// All tenants, or with a name that one.
    pub async fn list(&self, name: Option<&str>, as_table: bool) -> Answer {
        self.send(Method::GET, &name.map(path_of).unwrap_or_default(), if as_table { TABLE } else { JSON }, None).await
    }

    pub async fn delete(&self, name: &str) -> Answer {
        self.send(Method::DELETE, &path_of(name), JSON, None).await
    }

    pub async fn diagnosis(&self, name: &str) -> Answer {
        self.send(Method::GET, &format!("{}/diagnosis", path_of(name)), JSON, None).await
    }

    /// Posts to a tenant's subresource, or with no tenant to the same for the management API itself.
    pub async fn ask(&self, tenant: Option<&str>, action: &str, spec: &impl Serialize) -> anyhow::Result<Value> {
        let owner =
            tenant.map_or("/installation".into(), |name| format!("/apis/{API_VERSION}/tenants{}", path_of(name)));
        Ok(self.exchange(Method::POST, &format!("{owner}/{action}"), JSON, Some(&json!({"spec": spec}))).await??)
    }

    pub async fn kubeconfig(&self, tenant: Option<&str>, issue: &Issue) -> anyhow::Result<String> {
        let answer = self.ask(tenant, "kubeconfig", issue).await?;
        answer["status"]["kubeconfig"].as_str().map(String::from).context("the server's answer holds no kubeconfig")
    }

    pub async fn call(&self, method: Method, path: &str) -> Answer {
        self.exchange(method, path, JSON, None).await
    }

    async fn send(&self, method: Method, rest: &str, accept: &str, body: Option<&Value>) -> Answer {
        self.exchange(method, &format!("/apis/{API_VERSION}/tenants{rest}"), accept, body).await
    }

    async fn exchange(&self, method: Method, path: &str, accept: &str, body: Option<&Value>) -> Answer {
        let request = Request::builder().method(method).uri(path);
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = request.header(ACCEPT, accept).header(CONTENT_TYPE, JSON).body(body.into())?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let (code, bytes) = tokio::time::timeout(PATIENCE, exchange)
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer")))
            .map_err(|error| {
                let cause = error.root_cause().to_string();
                let cure = if cause.contains("certificate") {
                    "use a current kubeconfig of the server at that address"
                } else {
                    "is `lodger serve` running?"
                };
                anyhow!("cannot reach Lodger at {}: {cause}; {cure}", self.url)
            })?;
        if code.is_success() {
            return Ok(Ok(
                serde_json::from_slice(&bytes).with_context(|| format!("{} did not answer in JSON", self.url))?
            ));
        }
        ensure!(
            code != 401,
            "{} does not accept that kubeconfig's credential; use {ADMIN_KUBECONFIG} from its data folder",
            self.url
        );
        let status = serde_json::from_slice::<Status>(&bytes).ok();
        let no_tenants_here =
            status.as_ref().is_none_or(|status| status.details.as_ref().is_none_or(|details| details.kind.is_empty()));
        ensure!(
            code != 404 || !no_tenants_here,
            "that kubeconfig does not open Lodger's management API; use {ADMIN_KUBECONFIG} from the data folder"
        );
        status.map(Err).with_context(|| format!("{} answered {code}", self.url))
    }
}
