//! Services, hand-written endpoints and NetworkPolicies.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::pass_spec;
use super::selectors::{self, pods_here, pods_in};
use crate::host::context::{Context, refuse};
use crate::host::isolation::network::{Fence, gateway};
use crate::host::kind::Kind;
use crate::host::names;
use crate::host::view::values_at;
use crate::kinds::networking::{MANAGED_BY_LABEL, SERVICE_NAME_LABEL, SLICE_CONTROLLER};
use crate::schema::field::{Path, Report};
use crate::unstructured;

pub fn service(context: &Context, service: &Value, copy: &mut Value, report: &mut Report) {
    let owned = Kind::Service.owned().iter().filter_map(|field| field.strip_prefix("spec."));
    let passed: Vec<_> = owned.chain(["clusterIP", "clusterIPs", "ipFamilies", "loadBalancerClass"]).collect();
    pass_spec(service, copy, &passed, &["externalName"], report);
    if let Some(selector) = unstructured::get_mut(copy, "spec.selector") {
        *selector = selectors::labels(Some(selector), names::own_key).chain(context.namespace_scope()).collect();
    }
    // A tenant is an IPv4 cluster. A dual-stack host would add an address that the tenant's Service cannot hold.
    if values_at(service, "spec.ipFamilies").len() == 1 {
        unstructured::put(copy, "spec.ipFamilyPolicy", "SingleStack");
    }
}

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    unstructured::get(object, "metadata.labels")?.get(key)?.as_str()
}

/// Any other follows from a selector, from which the host makes its own.
pub fn is_hand_written(slice: &Value) -> bool {
    label(slice, MANAGED_BY_LABEL) != Some(SLICE_CONTROLLER)
        && label(slice, SERVICE_NAME_LABEL).is_some()
        && slice["addressType"] != "FQDN"
}

pub fn endpoint_slice(context: &Context, slice: &Value, copy: &mut Value, report: &mut Report) {
    let service = context.name(label(slice, SERVICE_NAME_LABEL).unwrap_or_default());
    unstructured::merge(
        copy,
        "metadata.labels",
        [(SERVICE_NAME_LABEL.to_owned(), service), (MANAGED_BY_LABEL.to_owned(), json!(names::SLICE_MANAGER))],
    );
    unstructured::copy(copy, "addressType", slice);
    unstructured::copy(copy, "ports", slice);
    for (at, endpoint) in values_at(slice, "endpoints").into_iter().enumerate() {
        let addresses = values_at(endpoint, "addresses");
        if addresses.iter().all(|address| may_point_at(context, address)) {
            unstructured::push(
                copy,
                "endpoints",
                json!({"addresses": addresses, "conditions": endpoint["conditions"]}),
            );
        } else {
            refuse(report, &Path::new("endpoints").index(at).child("addresses"), FOREIGN_ADDRESS);
        }
    }
}

const FOREIGN_ADDRESS: &str = "an endpoint must be one of the tenant's pods, or lie in the operator's endpointRanges";

pub fn policy(context: &Context, policy: &Value, copy: &mut Value, report: &mut Report) {
    pass_spec(policy, copy, &["ingress", "egress", "policyTypes"], &["podSelector"], report);
    unstructured::put(copy, "spec.podSelector", pods_here(context, &policy["spec"]["podSelector"]));
    for peers in ["spec.ingress.from", "spec.egress.to"] {
        unstructured::walk(copy, peers, &mut |peer| {
            if peer.get("ipBlock").is_none() {
                *peer = json!({"podSelector": pods_in(context, &peer["podSelector"], Vec::new(), peer.get("namespaceSelector"))});
            }
        });
    }
    if let Some(fence) = Fence::of(context) {
        fence.confine(&mut copy["spec"], report);
    }
    let egress = values_at(policy, "spec.egress");
    let api = egress.iter().any(|rule| gateway::allows_api(context, rule)).then(|| gateway::api_rules(context));
    let dns = egress.into_iter().any(allows_dns).then(|| gateway::dns_rules(context));
    api.into_iter().chain(dns).flatten().for_each(|rule| unstructured::push(copy, "spec.egress", rule));
}

fn allows_dns(rule: &Value) -> bool {
    let covers = |port: &&Value| match &port["port"] {
        Value::Null => true,
        Value::String(name) => name.starts_with("dns"),
        first => (first.as_i64()..=port["endPort"].as_i64().or(first.as_i64())).contains(&Some(53)),
    };
    let (ports, peers) = (values_at(rule, "ports"), values_at(rule, "to"));
    // Without ports, only a rule that reaches beyond the pod's own namespace can be meant for the name server.
    let reaches_out = peers.is_empty() || peers.iter().any(|peer| peer.get("namespaceSelector").is_some());
    if ports.is_empty() { reaches_out } else { ports.iter().any(covers) }
}

fn may_point_at(context: &Context, address: &Value) -> bool {
    address.as_str().and_then(|text| text.parse::<IpAddr>().ok()).is_some_and(|address| {
        context.settings.endpoint_ranges.iter().any(|range| range.contains(&address))
            || context.host.has_pod_at(context.tenant.uid, address)
    })
}

/// Endpoints reach the host as the slices that mirror them, so their author would not see a refusal of those.
pub fn check_endpoints(context: &Context, endpoints: &Value, report: &mut Report) {
    for (at, subset) in values_at(endpoints, "subsets").into_iter().enumerate() {
        for list in ["addresses", "notReadyAddresses"] {
            for (index, _) in
                values_at(subset, list).iter().enumerate().filter(|(_, address)| !may_point_at(context, &address["ip"]))
            {
                refuse(report, &Path::new("subsets").index(at).child(list).index(index).child("ip"), FOREIGN_ADDRESS);
            }
        }
    }
}
