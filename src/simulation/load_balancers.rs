//! Gives each LoadBalancer Service an address that leads nowhere.

use std::net::Ipv4Addr;
use std::sync::Arc;

use serde_json::json;

use super::report::report;
use crate::cluster::Cluster;
use crate::controllers::{Controller, Next};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::service::Service;
use crate::status::Result;
use crate::store::{Event, Key};
use crate::unstructured;

const SERVICES: &str = "services";
/// The start of 198.18.0.0/15, which is set aside for benchmarks.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const ADDRESSES: u32 = 1 << 17;

pub struct LoadBalancers;

impl Controller for LoadBalancers {
    const NAME: &'static str = "simulated-load-balancer";

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.key.resource() == SERVICES && event.new.is_some() {
            wake(event.key.clone());
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.peek_all(SERVICES, "").iter().for_each(|service| wake(service.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some(object) = cluster.store.get(key) else { return Ok(Next::Never) };
        let Service { spec, status, .. } = object.view()?;
        let has_address = status.load_balancer.is_some_and(|own| !own.ingress.items().is_empty());
        let is_waiting = spec.type_.text() == "LoadBalancer" && spec.load_balancer_class.is_none() && !has_address;
        // The cluster IP is unique, so an address that is derived from it needs no allocator.
        if let Some(own) = spec.cluster_ip.text().parse::<Ipv4Addr>().ok().filter(|_| is_waiting) {
            let derived = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + own.to_bits() % ADDRESSES);
            let ingress = json!([{"ip": spec.load_balancer_ip.text().parse().unwrap_or(derived), "ipMode": "VIP"}]);
            let assign = |service: &mut _| unstructured::put(service, "status.loadBalancer.ingress", ingress.clone());
            report(cluster, Self::NAME, &object, "status", assign).await?;
        }
        Ok(Next::Never)
    }
}
