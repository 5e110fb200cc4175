//! A Service's defaults, and what an update carries over from the old spec or drops with it.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::ServiceSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ServiceNeeds, families};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::unstructured;

const DEFAULT_AFFINITY_SECONDS: i32 = 3 * 3600;

pub fn set_defaults(service: &mut Value) {
    unstructured::set_if_zero(service, "spec.type", "ClusterIP");
    let Some(view) = spec_of(service) else { return };
    let Some(spec) = service.get_mut("spec") else { return };
    unstructured::set_if_zero(spec, "sessionAffinity", "None");
    match unstructured::text(spec, "sessionAffinity") {
        "None" => drop(unstructured::remove(spec, "sessionAffinityConfig")),
        "ClientIP" => {
            unstructured::set(spec, "sessionAffinityConfig.clientIP.timeoutSeconds", DEFAULT_AFFINITY_SECONDS)
        }
        _ => {}
    }
    for (port, view) in unstructured::each(spec, "ports").zip(view.ports.items()) {
        unstructured::set_if_zero(port, "protocol", "TCP");
        unstructured::set_if_zero(port, "targetPort", view.port);
    }
    if view.is_external() {
        unstructured::set_if_zero(spec, "externalTrafficPolicy", "Cluster");
    }
    if view.is("ClusterIP") || view.may_have_node_ports() {
        unstructured::set(spec, "internalTrafficPolicy", "Cluster");
    }
    if view.is("LoadBalancer") {
        unstructured::set(spec, "allocateLoadBalancerNodePorts", true);
        for point in unstructured::each(service, super::load_balancer::POINTS) {
            if !unstructured::text(point, "ip").is_empty() {
                unstructured::set(point, "ipMode", "VIP");
            }
        }
    }
}

/// The view has every field of a spec, so it is changed and written back whole.
pub fn spec(service: &mut Value, old: Option<&Value>) {
    let Some(mut spec) = spec_of(service) else { return };
    let old = old.and_then(spec_of);
    if let Some(old) = &old {
        keep_allocations(&mut spec, old);
    }
    follow_cluster_ip(&mut spec, old.as_ref());
    if spec.has_cluster_ip() {
        families::fill(&mut spec, old.as_ref());
    } else {
        spec.internal_traffic_policy.take_if(|policy| matches!(policy.as_str(), "Cluster" | "Local"));
    }
    if let Some(old) = &old {
        drop_leftovers(&mut spec, old);
    }
    unstructured::put(service, "spec", json!(spec));
}

fn spec_of(service: &Value) -> Option<ServiceSpec> {
    ServiceSpec::deserialize(service.get("spec")?).ok()
}

fn node_ports(spec: &ServiceSpec) -> HashSet<i32> {
    spec.ports.items().iter().filter_map(|port| port.node_port).collect()
}

/// Keeps the allocated IPs and ports when a client sends its original manifest again.
fn keep_allocations(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if spec.has_cluster_ip() && old.has_cluster_ip() {
        spec.cluster_ip = spec.cluster_ip.take().or_else(|| old.cluster_ip.clone());
        spec.cluster_ips = spec.cluster_ips.take().or_else(|| old.cluster_ips.clone());
    }
    if spec.allocates_node_ports() && old.allocates_node_ports() {
        let taken = node_ports(spec);
        let by_name: HashMap<_, _> = old.ports.items().iter().map(|port| (port.name.text(), port.node_port)).collect();
        for port in spec.ports.iter_mut().flatten().filter(|port| port.node_port.is_none()) {
            port.node_port = by_name.get(port.name.text()).copied().flatten().filter(|number| !taken.contains(number));
        }
    }
    if spec.needs_health_check() && old.needs_health_check() {
        spec.health_check_node_port = spec.health_check_node_port.or(old.health_check_node_port);
    }
}

/// A client that knows only `clusterIP` sets `clusterIPs` through it.
fn follow_cluster_ip(spec: &mut ServiceSpec, old: Option<&ServiceSpec>) {
    let (old_ip, old_ips) = old.map_or((&None, &None), |old| (&old.cluster_ip, &old.cluster_ips));
    let follows = if spec.cluster_ip == *old_ip { spec.cluster_ips.is_none() } else { spec.cluster_ips == *old_ips };
    if follows {
        spec.cluster_ips = spec.cluster_ip.clone().map(|ip| vec![ip]);
    }
}

/// Drops the fields that the new type may not have, unless the client changed them.
fn drop_leftovers(spec: &mut ServiceSpec, old: &ServiceSpec) {
    fn drop_unchanged<T: PartialEq>(field: &mut Option<T>, old: &Option<T>) {
        field.take_if(|value| old.as_ref() == Some(value));
    }

    if old.has_cluster_ip() && !spec.has_cluster_ip() {
        if (&spec.cluster_ip, &spec.cluster_ips) == (&old.cluster_ip, &old.cluster_ips) {
            (spec.cluster_ip, spec.cluster_ips) = (None, None);
        }
        drop_unchanged(&mut spec.ip_families, &old.ip_families);
        drop_unchanged(&mut spec.ip_family_policy, &old.ip_family_policy);
    }
    if old.may_have_node_ports() && !spec.may_have_node_ports() && node_ports(spec).is_subset(&node_ports(old)) {
        spec.ports.iter_mut().flatten().for_each(|port| port.node_port = None);
    }
    if !spec.needs_health_check() {
        drop_unchanged(&mut spec.health_check_node_port, &old.health_check_node_port);
    }
    if !spec.is("LoadBalancer") {
        drop_unchanged(&mut spec.allocate_load_balancer_node_ports, &old.allocate_load_balancer_node_ports);
        drop_unchanged(&mut spec.load_balancer_class, &old.load_balancer_class);
    }
    if !spec.is_external() {
        drop_unchanged(&mut spec.external_traffic_policy, &old.external_traffic_policy);
    }
}
