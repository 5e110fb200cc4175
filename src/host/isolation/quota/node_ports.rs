//! The limit on the node ports of all tenants together, which leaves the host some of its own.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::cache::{Cache, Place};
use crate::host::copies::Copy;
use crate::host::kind::{Api, Kind};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::service::Service;
use crate::replicas::Notice;
use crate::status::{Result, Status};

/// Half of 30000 to 32767.
const DEFAULT_LIMIT: u32 = 1384;
/// For another replica's watch to show a Service that has been made.
const WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct NodePorts(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// For each Service on the host, the revision that was read and its node ports.
    on_host: HashMap<Place, (u64, usize)>,
    in_flight: usize,
}

pub struct NodePortReservation<'a> {
    pool: &'a NodePorts,
    count: usize,
    _notice: Option<Notice>,
}

impl Drop for NodePortReservation<'_> {
    fn drop(&mut self) {
        self.pool.0.lock().in_flight -= self.count;
    }
}

#[derive(Serialize, Deserialize)]
struct NodePortNotice {
    host: String,
    node_ports: usize,
}

/// Those that a Service has or will be given, the one for health checks included.
fn count(service: &Value) -> usize {
    let Service { spec, .. } = Deserialize::deserialize(service).unwrap_or_default();
    let is_balanced = spec.type_.text() == "LoadBalancer";
    let all_get_one =
        spec.type_.text() == "NodePort" || (is_balanced && spec.allocate_load_balancer_node_ports != Some(false));
    let ports = spec.ports.items().iter().filter(|port| all_get_one || port.node_port > Some(0)).count();
    ports + usize::from(is_balanced && spec.external_traffic_policy.text() == "Local")
}

impl Counts {
    fn used(&mut self, services: &Cache) -> usize {
        let mut known = std::mem::take(&mut self.on_host);
        for place in services.places() {
            let Some(revision) = services.revision(&place.0, &place.1) else { continue };
            let counted = known.remove(&place).filter(|(read, _)| *read == revision);
            let counted = counted.or_else(|| Some((revision, count(&services.get(&place.0, &place.1)?))));
            self.on_host.extend(counted.map(|counted| (place, counted)));
        }
        self.on_host.values().map(|(_, count)| count).sum::<usize>() + self.in_flight
    }
}

impl<'a> Copy<'a> {
    /// Reserves the node ports that the host's Service does not have yet.
    pub(in crate::host::isolation) async fn reserve_node_ports(
        &self,
        wanted: &Value,
        live: Option<&Value>,
    ) -> Result<Option<NodePortReservation<'a>>> {
        let more =
            if self.source.kind == Kind::Service { count(wanted).saturating_sub(live.map_or(0, count)) } else { 0 };
        if more == 0 {
            return Ok(None);
        }
        let (host, services) = (self.host, self.host.cache(Api::SERVICES)?);
        if !services.is_current().await {
            return Err(Status::unavailable("the host cluster cannot say how many node ports are taken").retry_after(1));
        }
        let (mut notice, earlier) = match &host.replicas {
            Some(replicas) => {
                let (notice, earlier) =
                    replicas.post(&NodePortNotice { host: host.name.clone(), node_ports: more }).await?;
                (Some(notice), earlier)
            }
            None => (None, Vec::new()),
        };
        let elsewhere: usize = earlier.iter().filter(|own| own.host == host.name).map(|own| own.node_ports).sum();
        let (pool, limit) = (&host.isolation.node_ports, host.settings.node_ports.unwrap_or(DEFAULT_LIMIT));
        let mut counts = pool.0.lock();
        if counts.used(services) + elsewhere + more > limit as usize {
            return Err(self.forbidden(format_args!(
                "exceeded the limit of {limit} node ports for all tenants of the shared host together, requested: {more}; \
                 the operator sets it with host.nodePorts"
            )));
        }
        counts.in_flight += more;
        notice.iter_mut().for_each(|notice| notice.lingers = WATCH_LAG);
        Ok(Some(NodePortReservation { pool, count: more, _notice: notice }))
    }
}
