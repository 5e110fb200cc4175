//! How much of each resource a pod asks for.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;

use super::containers::is_sidecar;
use crate::kinds::optional::{OptionalList, OptionalMap, OptionalText};
use crate::kinds::resource_name::is_huge_pages;
use crate::schema::quantity::Quantity;

/// Amounts by the name of their resource.
pub type ResourceAmounts<'a> = BTreeMap<&'a str, Quantity>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Requests,
    Limits,
}

impl Side {
    pub fn field(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Limits => "limits",
        }
    }

    pub fn of(self, requirements: Option<&ResourceRequirements>) -> ResourceAmounts<'_> {
        match (requirements, self) {
            (None, _) => ResourceAmounts::new(),
            (Some(requirements), Self::Requests) => amounts(requirements.requests.entries()),
            (Some(requirements), Self::Limits) => amounts(requirements.limits.entries()),
        }
    }
}

pub fn amounts(list: &BTreeMap<String, ApiQuantity>) -> ResourceAmounts<'_> {
    list.iter().map(|(name, amount)| (name.as_str(), Quantity::of(amount))).collect()
}

/// Whether a resource can be set for a pod as a whole.
pub fn is_pod_level(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory") || is_huge_pages(resource)
}

/// The requests that the scheduler and quotas count, overhead included. With a `status`, a container that is being
/// resized counts for the larger of what it has and what it asks for.
pub fn requests<'a>(spec: &'a PodSpec, status: Option<&'a PodStatus>) -> ResourceAmounts<'a> {
    let mut requests = without_overhead(spec, status, Side::Requests);
    add(&mut requests, &amounts(spec.overhead.entries()));
    requests
}

/// As [`requests`], for limits. Overhead does not put a limit on what has none.
pub fn limits<'a>(spec: &'a PodSpec, status: Option<&'a PodStatus>) -> ResourceAmounts<'a> {
    let mut limits = without_overhead(spec, status, Side::Limits);
    let mut overhead = amounts(spec.overhead.entries());
    overhead.retain(|name, _| limits.get(name).is_some_and(|limit| !limit.is_zero()));
    add(&mut limits, &overhead);
    limits
}

/// The pod-level amounts, and for other resources the total that the containers need.
pub fn without_overhead<'a>(spec: &'a PodSpec, status: Option<&'a PodStatus>, side: Side) -> ResourceAmounts<'a> {
    let mut total = status.map_or_else(|| of_containers(spec, side), |status| while_resizing(spec, status, side));
    total.extend(side.of(spec.resources.as_ref()).into_iter().filter(|(name, _)| is_pod_level(name)));
    total
}

/// The most that a pod's containers need at any one time.
pub fn of_containers(spec: &PodSpec, side: Side) -> ResourceAmounts<'_> {
    peak(spec, |container| side.of(container.resources.as_ref()))
}

fn while_resizing<'a>(spec: &'a PodSpec, status: &'a PodStatus, side: Side) -> ResourceAmounts<'a> {
    let pending = status.conditions.items().iter().find(|condition| condition.type_ == "PodResizePending");
    let is_infeasible = pending.is_some_and(|condition| condition.reason.text() == "Infeasible");
    let statuses = status.container_statuses.items().iter().chain(status.init_container_statuses.items());
    let started: HashMap<_, _> =
        statuses.filter(|status| status.resources.is_some()).map(|status| (&status.name, status)).collect();
    peak(spec, |container| {
        let wanted = side.of(container.resources.as_ref());
        let Some(status) = started.get(&container.name) else { return wanted };
        let mut held = side.of(status.resources.as_ref());
        if side == Side::Requests {
            raise(&mut held, &amounts(status.allocated_resources.entries()));
        }
        if !is_infeasible {
            raise(&mut held, &wanted);
        }
        held
    })
}

/// Init containers run one at a time, beside the sidecars before them. Then the rest run, beside all sidecars.
fn peak<'a>(spec: &'a PodSpec, needs: impl Fn(&'a Container) -> ResourceAmounts<'a>) -> ResourceAmounts<'a> {
    let (mut running, mut sidecars, mut initializing) =
        (ResourceAmounts::new(), ResourceAmounts::new(), ResourceAmounts::new());
    for container in &spec.containers {
        add(&mut running, &needs(container));
    }
    for container in spec.init_containers.items() {
        let mut own = needs(container);
        if is_sidecar(container) {
            add(&mut sidecars, &own);
        } else {
            // Resources that only the sidecars use peak later, with everything running.
            own.iter_mut().for_each(|(name, amount)| *amount += sidecars.get(name).copied().unwrap_or_default());
            raise(&mut initializing, &own);
        }
    }
    add(&mut running, &sidecars);
    raise(&mut running, &initializing);
    running
}

fn add<'a>(total: &mut ResourceAmounts<'a>, more: &ResourceAmounts<'a>) {
    for (name, amount) in more {
        total.entry(name).and_modify(|total| *total += *amount).or_insert(*amount);
    }
}

fn raise<'a>(most: &mut ResourceAmounts<'a>, other: &ResourceAmounts<'a>) {
    for (name, amount) in other {
        if most.get(name).is_none_or(|most| amount > most) {
            most.insert(name, *amount);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum QosClass {
    Guaranteed,
    Burstable,
    BestEffort,
}

pub fn qos_class(spec: &PodSpec) -> QosClass {
    let containers = spec.containers.iter().chain(spec.init_containers.items());
    let parts: Vec<_> = match &spec.resources {
        Some(whole) => vec![Some(whole)],
        None => containers.map(|container| container.resources.as_ref()).collect(),
    };
    let compute = |side: Side, part| {
        let mut amounts = side.of(part);
        amounts.retain(|name, amount| matches!(*name, "cpu" | "memory") && *amount > Quantity::ZERO);
        amounts
    };
    let (mut requests, mut limits, mut all_limited) = (ResourceAmounts::new(), ResourceAmounts::new(), true);
    for part in parts {
        let own_limits = compute(Side::Limits, part);
        all_limited &= own_limits.len() == 2;
        add(&mut limits, &own_limits);
        add(&mut requests, &compute(Side::Requests, part));
    }
    if requests.is_empty() && limits.is_empty() {
        QosClass::BestEffort
    } else if all_limited && requests == limits {
        QosClass::Guaranteed
    } else {
        QosClass::Burstable
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn init_containers_count_beside_earlier_sidecars() {
        let asks = |name, cpu, memory| json!({"name": name, "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let mut sidecar = asks("sidecar", "1", "1Gi");
        sidecar["restartPolicy"] = json!("Always");
        let spec: PodSpec = serde_json::from_value(json!({
            "initContainers": [asks("early", "4", "1Gi"), sidecar, asks("late", "3500m", "1Gi")],
            "containers": [asks("a", "1", "1Gi"), asks("b", "1", "1Gi")],
            "overhead": {"cpu": "100m"},
        }))
        .unwrap();
        assert_eq!(json!(requests(&spec, None)), json!({"cpu": "4600m", "memory": "3Gi"}));
        assert!(limits(&spec, None).is_empty());

        let status = serde_json::from_value(json!({"containerStatuses": [asks("a", "1", "2Gi")]})).unwrap();
        assert_eq!(requests(&spec, Some(&status))["memory"].to_string(), "4Gi");
    }
}
