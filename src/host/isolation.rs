//! Keeps tenants apart on the host, as far as each one's [`Isolation`] says.
//!
//! What follows from one object is part of its translation: [`placement`], [`metadata`], [`network`], and the grant of
//! [`ingress_names`]. What depends on the host's other objects is checked by [`Copy::admit`], which every create and
//! patch passes, whether a request or the reconciler makes it. [`barriers`] are the host objects that hold a whole tenant.

pub mod annotations;
pub mod barriers;
pub mod ingress_names;
pub mod limits;
pub mod metadata;
pub mod network;
pub mod placement;
pub mod quota;
mod surroundings;

use std::sync::Arc;

use serde_json::Value;

use self::ingress_names::{IngressNames, NameClaim};
use self::quota::{Ledger, NodePortReservation, NodePorts, Reservation};
use self::surroundings::ApiServers;
use super::Host;
use super::copies::Copy;
use super::kind::Kind;
use crate::api::Cluster;
use crate::controllers::events::Recorder;
use crate::isolation::Isolation;
use crate::status::{Result, Status, Subject};
use crate::store::{KeyLock, Object};

/// What is kept for all tenants.
#[derive(Default)]
pub struct State {
    ledger: Ledger,
    node_ports: NodePorts,
    ingress_names: IngressNames,
    api_servers: ApiServers,
}

/// What one call to the host has reserved.
#[must_use]
#[derive(Default)]
pub struct Admitted<'a> {
    _quota: Option<Reservation<'a>>,
    _node_ports: Option<NodePortReservation<'a>>,
    names: Option<NameClaim<'a>>,
}

impl Admitted<'_> {
    /// Lets go after the call, when the cache shows what it did.
    pub fn release<T>(self, outcome: Result<T>) -> Result<T> {
        if let Some(names) = self.names.filter(|_| !outcome.as_ref().is_err_and(|status| status.code >= 500)) {
            names.settle();
        }
        outcome
    }
}

impl Host {
    pub(super) fn isolation_of(&self, cluster: &Cluster) -> Isolation {
        cluster.settings.load().isolation.or(&self.settings.isolation)
    }
}

impl<'a> Copy<'a> {
    /// Checks that the host object may become `wanted`, and reserves what that takes.
    pub async fn admit(
        &self,
        lock: &KeyLock,
        wanted: &Value,
        live: Option<&Value>,
        dry_run: bool,
    ) -> Result<Admitted<'a>> {
        let (isolation, kind) = (self.host.isolation_of(self.cluster), self.source.kind);
        limits::check(&isolation, kind, wanted, live).map_err(|why| self.forbidden(why))?;
        let needs_rehearsal = live.is_none() && quota::is_up_to_the_host(&isolation, kind, wanted);
        let rehearsed = if needs_rehearsal { Some(self.create(lock, wanted, true).await?) } else { None };
        let quota = self.reserve(&isolation, rehearsed.as_ref().unwrap_or(wanted)).await?;
        let node_ports = self.reserve_node_ports(wanted, live).await?;
        let names = self.claim_names(&isolation, wanted, live).await?;
        let admitted = Admitted { _quota: quota, _node_ports: node_ports, names };
        if dry_run { admitted.release(Ok(Admitted::default())) } else { Ok(admitted) }
    }

    /// As [`Self::admit`], for giving the host's pod the resources of the tenant's.
    pub async fn admit_resize(&self, pod: &Value, live: &Value) -> Result<Admitted<'a>> {
        let isolation = self.host.isolation_of(self.cluster);
        limits::check(&isolation, Kind::Pod, pod, None).map_err(|why| self.forbidden(why))?;
        Ok(Admitted { _quota: self.reserve(&isolation, &quota::resized(live, pod)).await?, ..Admitted::default() })
    }

    pub fn forbidden(&self, why: impl std::fmt::Display) -> Status {
        let api = self.source.kind.api();
        Status::forbidden(Subject { group: api.group(), kind: api.plural(), name: &self.source.name }, why)
    }

    /// Removes a copy that opens a way to the tenant's pods or sets an operator to work, and cannot be brought up to
    /// date, as it may hold what has been taken back. The tenant keeps its object, and is told.
    pub async fn withdraw(&self, object: &Arc<Object>, refusal: &Status) -> Result<()> {
        if !matches!(self.source.kind, Kind::Ingress | Kind::NetworkPolicy | Kind::Imported(_)) || refusal.code >= 500 {
            return Ok(());
        }
        let lock = self.cluster.store.lock(&self.source.record_key()).await?;
        let is_current = self.cluster.store.get(object.key()).is_some_and(|now| now.revision() == object.revision());
        let Some(live) = self.live().await?.filter(|_| is_current) else { return Ok(()) };
        self.delete(&live, None).await?;
        drop(lock);
        let message = format!("Removed from the host: {}", refusal.message);
        Recorder::new(self.cluster, "lodger").warning(object, "Withdrawn", message).await;
        Ok(())
    }
}
