//! Keeps tenants apart on the host, as far as each one's [`Isolation`] says.
//!
//! What follows from one object is part of its translation: [`placement`], [`metadata`], [`network`], [`pulls`], and
//! the grant of [`ingress_names`]. What depends on the host's other objects is checked by [`Reservations`], which every
//! create and patch passes, whether a request or the reconciler makes it.

pub mod allowed_peers;
pub mod annotations;
pub mod ingress_names;
pub mod limits;
pub mod metadata;
pub mod network;
pub mod placement;
pub mod pulls;
pub mod quota;

use std::sync::Arc;

use serde_json::Value;

use self::ingress_names::{IngressNames, NameReservation};
use self::quota::{HostQuotaReservation, Ledger, NodePortReservation, NodePorts};
use super::client::HostClient;
use super::config::HostConfig;
use super::informer::set::Informers;
use super::kind::Kind;
use super::record::Source;
use crate::cluster::Cluster;
use crate::isolation::Isolation;
use crate::status::Result;

/// Reserves a tenant's quota, node ports and host names for the calls to the host that are in flight.
pub struct Reservations {
    config: Arc<HostConfig>,
    client: HostClient,
    informers: Arc<Informers>,
    ledger: Ledger,
    node_ports: NodePorts,
    ingress_names: IngressNames,
}

/// The host object that a reservation is for.
#[derive(Clone, Copy)]
pub struct ReservationRequest<'a> {
    pub cluster: &'a Cluster,
    pub host_namespace: &'a str,
    pub source: &'a Source,
    /// The tenant's isolation settings.
    pub isolation: &'a Isolation,
}

/// What one call to the host has reserved.
#[must_use]
#[derive(Default)]
pub struct Admitted<'a> {
    quota: Option<HostQuotaReservation>,
    _node_ports: Option<NodePortReservation<'a>>,
    names: Option<NameReservation<'a>>,
}

impl Admitted<'_> {
    /// Keeps only the quota reservation, for an object that makes no call to the host and counts only after the
    /// tenant's commit.
    pub fn into_quota(self) -> Option<HostQuotaReservation> {
        self.quota
    }

    /// Releases the reservations after the call, when the informers show what it did.
    pub fn release<T>(self, outcome: Result<T>) -> Result<T> {
        if let Some(names) = self.names.filter(|_| !outcome.as_ref().is_err_and(|status| status.code >= 500)) {
            names.settle();
        }
        outcome
    }
}

impl Reservations {
    pub fn new(config: &Arc<HostConfig>, client: &HostClient, informers: &Arc<Informers>) -> Self {
        let (ledger, node_ports, ingress_names) = Default::default();
        Self {
            config: config.clone(),
            client: client.clone(),
            informers: informers.clone(),
            ledger,
            node_ports,
            ingress_names,
        }
    }

    /// Reserves what it takes for `live` to become `wanted`. The quota is charged for `counted`, which is `wanted` with
    /// whatever the host's admission adds.
    pub async fn reserve(
        &self,
        request: ReservationRequest<'_>,
        wanted: &Value,
        counted: &Value,
        live: Option<&Value>,
    ) -> Result<Admitted<'_>> {
        // A renewed token can be a few bytes longer, and a running pod must get it all the same.
        if request.source.kind == Kind::Tokens && live.is_some() {
            return Ok(Admitted::default());
        }
        Ok(Admitted {
            quota: self.ledger.reserve(&self.informers, request, counted).await?,
            _node_ports: self.node_ports.reserve(&self.config, &self.informers, request.source, wanted, live).await?,
            names: ingress_names::reserve_new(self, request, wanted, live).await?,
        })
    }

    pub async fn reserve_quota(&self, request: ReservationRequest<'_>, counted: &Value) -> Result<Admitted<'_>> {
        Ok(Admitted { quota: self.ledger.reserve(&self.informers, request, counted).await?, ..Admitted::default() })
    }
}
