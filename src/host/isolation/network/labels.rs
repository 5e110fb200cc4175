//! The labels by which the host's policies select what no selector of the tenant's can: the pods that none of its
//! policies selects, and those whose address is in one of its `ipBlock`s.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use serde_json::{Value, json};

use super::block::IpBlock;
use super::{EGRESS, INGRESS, OPEN};
use crate::host::context::Context;
use crate::host::kind::Api;
use crate::host::names;
use crate::host::view::{self, PodStatusSummary, values_at};
use crate::kinds::optional::OptionalList;
use crate::schema::selector::Selector;
use crate::store::Object;

pub const WITHIN: &str = "within";
/// Bounds what a tenant can add to a host pod. Any further block does not match the pod.
const MOST_BLOCKS: usize = 64;

/// What one of the tenant's policies means for labels.
struct Reach {
    pods: Selector,
    policy_types: Vec<String>,
    blocks: Vec<IpBlock>,
}

pub fn key_of(block: &IpBlock) -> String {
    format!("fence.lodger.dev/block-{}", names::hash(&[&json!(block).to_string()]))
}

pub fn has_blocks(policy: &Object) -> bool {
    !reach(policy).blocks.is_empty()
}

/// `live` is the host's pod, or null. A tenant with no fence has these labels too, so that raising one cuts nothing
/// off.
pub fn pod_labels(context: &Context, pod: &Value, live: &Value) -> Vec<(String, Value)> {
    let policies = |namespace: &str| {
        context.store.peek_all(Api::POLICIES.storage, namespace).iter().map(|policy| reach(policy)).collect::<Vec<_>>()
    };
    let mut selecting = policies(context.namespace);
    selecting.retain(|policy| policy.pods.matches(&pod["metadata"]["labels"]));
    let open = [INGRESS, EGRESS].into_iter().filter(|direction| {
        !selecting.iter().any(|policy| policy.policy_types.iter().any(|own| own == direction.policy_type))
    });
    let addresses = view::status::<PodStatusSummary>(live).pod_ips;
    let addresses: Vec<IpAddr> = addresses.items().iter().filter_map(|address| address.ip.parse().ok()).collect();
    let all = if addresses.is_empty() { Vec::new() } else { policies("") };
    let blocks = all.iter().flat_map(|policy| &policy.blocks).filter(|block| {
        !block.is_whole_family_of(context.dns.ip()) && addresses.iter().any(|address| block.contains(*address))
    });
    let within =
        blocks.collect::<BTreeSet<_>>().into_iter().take(MOST_BLOCKS).map(|block| (key_of(block), json!(WITHIN)));
    open.map(|direction| (direction.open_label.to_owned(), json!(OPEN))).chain(within).collect()
}

fn reach(policy: &Object) -> Arc<Reach> {
    policy.memo(|policy| {
        let spec = policy.view::<Value>().unwrap_or_default()["spec"].take();
        let NetworkPolicySpec { pod_selector, policy_types, .. } = view::read(&spec);
        let pods = pod_selector.and_then(|pods| Selector::from_api(&pods).ok());
        let blocks = ["ingress.from.ipBlock", "egress.to.ipBlock"].into_iter().flat_map(|path| values_at(&spec, path));
        Reach {
            pods: pods.unwrap_or_default(),
            policy_types: policy_types.unwrap_or_default(),
            blocks: blocks.filter_map(|block| IpBlock::read(block).ok().flatten()).collect(),
        }
    })
}
