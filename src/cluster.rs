//! One tenant's API server, and the two ways in which the layers above take part in it.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::duration::HumanDuration;
use crate::protocol::reply::Response;
use crate::protocol::request::RequestInfo;
use self::{Authorized, Catalog, Staged, Attributes};
use self::hooks::Hooks;
use crate::auth::keys::Keyring;
use crate::auth::oidc::Oidc;
use crate::auth::rbac::{self, Access};
use crate::isolation::Isolation;
use crate::limits::{Account, Bounds, Shares, Usage};
use crate::outbound::Dialer;
use crate::schema::selector::FieldTerm;
use crate::status::{Result, Status};
use crate::store::{Event, Object, Store};
use crate::user::User;

/// What all tenants of one Lodger have in common.
#[derive(Debug)]
pub struct Installation {
    /// In PEM: what clients trust, and `kube-root-ca.crt` holds.
    pub ca_bundle: ArcSwap<String>,
    /// Where pods, or with no host any client, reach the gateway.
    pub address: SocketAddr,
    pub dialer: Dialer,
    pub shares: Arc<Shares>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Controllers {
    #[default]
    Builtin,
    /// The workload controllers are off.
    External,
}

/// The part of a Tenant's `spec` that its API server acts on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// External turns the workload controllers off, for those who bring their own or want none.
    pub controllers: Controllers,
    /// Sets the imagePullPolicy of every container to Always.
    pub always_pull_images: bool,
    /// Lets users in with the ID tokens of an OpenID Connect provider. It needs the server to have a domain.
    pub oidc: Option<Oidc>,
    /// What the tenant may do on the host. A field that is absent takes its value from the config file.
    pub isolation: Isolation,
    /// Takes the tenant's pods off the host until it is false again. The API goes on answering.
    pub asleep: bool,
    /// Sets asleep after so long with no request, such as 30m, and clears it at the next request.
    pub sleep_after: Option<HumanDuration>,
    /// The host's resources that the tenant uses as its own, such as certificates.cert-manager.io. The config file declares them.
    pub imports: Vec<String>,
}

pub struct Cluster {
    pub name: String,
    pub uid: Uuid,
    pub store: Arc<Store>,
    pub keys: Keyring,
    /// Its address, if it has a host name of its own.
    pub own_url: Option<String>,
    pub settings: ArcSwap<Settings>,
    pub account: Arc<Account>,
    pub installation: Arc<Installation>,
    /// What it serves before it adds resources of its own.
    pub base_catalog: Arc<Catalog>,
    pub backend: Arc<dyn Backend>,
    /// Set only on the cluster that is the management API.
    pub management: Option<Arc<dyn ManagementApi>>,
    pub hooks: Arc<Hooks>,
    /// Cancelled when the tenant is deleted or moves, or the server stops. Watches and tunnels end with it.
    pub closed: CancellationToken,
}

impl Cluster {
    /// Fails unless the user may. Gives a term if that is so only for the objects that match it.
    pub fn authorize(&self, user: &User, access: &Access) -> Result<Option<FieldTerm>> {
        match rbac::require(&self.store, user, access) {
            Ok(()) => Ok(None),
            Err(refusal) => self.confined_access(user, access).map(Some).ok_or(refusal),
        }
    }

    /// See [`ManagementApi::allows_confined`].
    pub fn confined_access(&self, user: &User, access: &Access) -> Option<FieldTerm> {
        self.management.as_ref()?.allows_confined(self, user, access)
    }

    /// Takes effect at once. What is already beyond a lowered limit stays, except for history.
    pub fn set_bounds(&self, bounds: Bounds) {
        self.account.set_bounds(bounds);
        self.store.set_history(bounds.history());
    }

    pub fn usage(&self) -> Usage {
        self.account.usage(self.store.space())
    }
}

/// What stands behind a tenant's API: a host cluster, nothing, or for the management API the tenants themselves.
pub trait Backend: Send + Sync {
    /// Whether writes to this stored resource go through [`Self::write`].
    fn handles(&self, resource: &str) -> bool;

    /// Comes before each request to a tenant that has imports, and gives it those that it does not serve yet.
    fn provide_imports<'a>(&'a self, _cluster: &'a Arc<Cluster>) -> BoxFuture<'a, ()> {
        Box::pin(std::future::ready(()))
    }

    /// Gives a new pod the operator's defaults, after the tenant's own. Returns whether it may have changed.
    fn complete_pod(&self, _cluster: &Cluster, _pod: &mut Value) -> bool {
        false
    }

    /// The last step before a commit, under the object's lock. It may refuse the write, change the object, or add to
    /// the commit. It runs to its end even if the client has gone.
    fn write<'a>(&'a self, cluster: &'a Arc<Cluster>, staged: &'a mut Staged) -> BoxFuture<'a, Result<()>>;

    /// Serves a subresource that the store cannot: `log`, `exec`, `proxy` and the like. The object exists.
    fn connect(&self, request: Authorized, object: Arc<Object>) -> BoxFuture<'_, Result<Response>>;

    /// Removes what a deleted tenant has outside the store. It is called until it succeeds.
    fn clear<'a>(&'a self, _cluster: &'a Arc<Cluster>) -> BoxFuture<'a, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// What the pods of a namespace use: `metrics.k8s.io/v1beta1` PodMetrics, in the tenant's names.
    fn pod_metrics<'a>(&'a self, _cluster: &'a Arc<Cluster>, _namespace: &'a str) -> BoxFuture<'a, Result<Vec<Value>>> {
        Box::pin(std::future::ready(Err(Status::unavailable("no metrics: this Lodger has no host"))))
    }

    /// The NodeMetrics of the nodes that the tenant sees.
    fn node_metrics<'a>(&'a self, cluster: &'a Arc<Cluster>) -> BoxFuture<'a, Result<Vec<Value>>> {
        self.pod_metrics(cluster, "")
    }

    /// Refuses a write that the backend could not carry out, before validating admission. A deletion has no `new`.
    fn authorize_write(&self, _write: &Attributes, _new: Option<&Value>) -> Result<()> {
        Ok(())
    }

    /// Where the backend itself says that a port of a Service with a selector leads to the tenant's pods.
    fn service_address<'a>(
        &'a self,
        _cluster: &'a Arc<Cluster>,
        _service: &'a Object,
        _port: u16,
    ) -> BoxFuture<'a, Result<Option<SocketAddr>>> {
        Box::pin(std::future::ready(Ok(None)))
    }

    /// What it finds wrong with the tenant, for `lodger doctor`.
    fn diagnose(&self, _cluster: &Cluster) -> Vec<finding::Finding> {
        Vec::new()
    }

    /// The name of the host, if there is one.
    fn host(&self) -> Option<&str> {
        None
    }

    /// Those that work only for the tenants that it stands behind.
    fn followers(&self) -> &[Arc<dyn EventHandler>] {
        &[]
    }

    /// Whether a pod may be running even though it shows no node yet, so that deleting it has to wait.
    fn may_be_running(&self, _cluster: &Cluster, _pod: &Object) -> bool {
        false
    }
}

/// What the management API serves and decides beyond a tenant's API.
pub trait ManagementApi: Send + Sync {
    /// Answers a path under `/host/`.
    fn serve_host<'a>(&'a self, request: &'a RequestInfo) -> BoxFuture<'a, Result<Response>>;

    /// Answers a path under `/installation/`, `/metrics` or `/usage`.
    fn serve_installation(&self, request: Authorized) -> BoxFuture<'_, Result<Response>>;

    /// For an access that RBAC refuses: the objects, if any, on which the user has it all the same. Reads are held to
    /// them; for writes that is left to [`Self::authorize_write`].
    fn allows_confined(&self, cluster: &Cluster, user: &User, access: &Access) -> Option<FieldTerm>;

    /// Refuses a write that its user may not make, for what the object holds. A deletion has no `new`.
    fn authorize_write(&self, write: &Attributes, new: Option<&Value>) -> Result<()>;
}

/// Works for all tenants, woken by their changes. One task calls all followers, so they only queue work.
pub trait EventHandler: Send + Sync {
    /// A tenant was loaded that has only the default objects.
    fn created(&self, _cluster: &Arc<Cluster>) {}

    /// A tenant was loaded with objects of its own, or its settings changed: anything in it may need work.
    fn opened(&self, cluster: &Arc<Cluster>);

    fn changed(&self, cluster: &Arc<Cluster>, event: &Arc<Event>);

    /// A cluster is no longer served: its tenant has been removed, or has another owner now.
    fn left(&self, _cluster: &Arc<Cluster>) {}
}
