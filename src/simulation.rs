//! The backends of tenants that have no host. One simulates nodes: a scheduler, a kubelet, a volume provisioner and a
//! load balancer, all written as ordinary controllers. With the other, pods stay Pending.

mod kubelet;
mod load_balancers;
mod metrics;
mod no_nodes;
mod node_pools;
mod node_status;
mod report;
mod scheduler;
mod volumes;

use std::net::SocketAddr;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use self::node_pools::sync_node_pools;
use crate::cluster::finding::Finding;
use crate::cluster::{Attributes, Authorized, Backend, Cluster, EventHandler, Staged};
use crate::controllers::{self, Runner};
use crate::protocol::reply::Response;
use crate::standalone::Standalone;
use crate::status::{Result, Status};
use crate::store::Object;

pub struct HostlessBackends {
    pub plain: Arc<dyn Backend>,
    pub simulated: Arc<dyn Backend>,
}

impl HostlessBackends {
    pub fn start(stopping: &CancellationToken) -> Self {
        let for_nodes = controllers::start_for_nodes(stopping);
        let plain: Vec<Arc<dyn EventHandler>> = vec![Runner::start(no_nodes::NoNodes, stopping)];
        let simulated: Vec<Arc<dyn EventHandler>> = vec![
            Runner::start(node_pools::NodePools, stopping),
            Runner::start(node_status::NodeStatus, stopping),
            Runner::start(scheduler::Scheduler, stopping),
            Runner::start(kubelet::Kubelet, stopping),
            Runner::start(volumes::VolumeBinder, stopping),
            Runner::start(load_balancers::LoadBalancers, stopping),
        ];
        Self {
            plain: Arc::new(Hostless { is_simulated: false, handlers: [plain, for_nodes.clone()].concat() }),
            simulated: Arc::new(Hostless { is_simulated: true, handlers: [simulated, for_nodes].concat() }),
        }
    }
}

struct Hostless {
    is_simulated: bool,
    handlers: Vec<Arc<dyn EventHandler>>,
}

impl Backend for Hostless {
    fn handles(&self, resource: &str) -> bool {
        Standalone.handles(resource)
    }

    fn write<'a>(&'a self, cluster: &'a Arc<Cluster>, staged: &'a mut Staged) -> BoxFuture<'a, Result<()>> {
        Standalone.write(cluster, staged)
    }

    fn connect(&self, request: Authorized, object: Arc<Object>) -> BoxFuture<'_, Result<Response>> {
        Standalone.connect(request, object)
    }

    fn pod_metrics<'a>(&'a self, cluster: &'a Arc<Cluster>, namespace: &'a str) -> BoxFuture<'a, Result<Vec<Value>>> {
        if self.is_simulated {
            metrics::of_pods(cluster, namespace).boxed()
        } else {
            Standalone.pod_metrics(cluster, namespace)
        }
    }

    fn node_metrics<'a>(&'a self, cluster: &'a Arc<Cluster>) -> BoxFuture<'a, Result<Vec<Value>>> {
        metrics::of_nodes(cluster).boxed()
    }

    fn authorize_write(&self, write: &Attributes, new: Option<&Value>) -> Result<()> {
        new.filter(|_| self.is_simulated).map_or(Ok(()), |new| node_status::check_failure(write, new))
    }

    /// The addresses of simulated pods must never be dialled, as they may be some real machine's.
    fn service_address<'a>(
        &'a self,
        _: &'a Arc<Cluster>,
        service: &'a Object,
        _: u16,
    ) -> BoxFuture<'a, Result<Option<SocketAddr>>> {
        let nothing_runs = || {
            Status::unavailable(format_args!(
                "no endpoints available for service {:?}: nothing runs on the tenant's simulated nodes",
                service.name()
            ))
        };
        ready(if self.is_simulated { Err(nothing_runs()) } else { Ok(None) }).boxed()
    }

    fn diagnose(&self, cluster: &Cluster) -> Vec<Finding> {
        no_nodes::diagnose(cluster).into_iter().collect()
    }

    fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    fn event_handlers(&self) -> &[Arc<dyn EventHandler>] {
        &self.handlers
    }
}
