//! The kinds of object that Lodger makes on the host, and which of their fields belong to whom.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// One of the host's resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Api {
    /// Its name in a tenant's store, such as `ingresses.networking.k8s.io`.
    pub storage: &'static str,
    pub kind: &'static str,
}

impl Api {
    pub const PODS: Self = Self::new("pods", "Pod");
    pub const CONFIG_MAPS: Self = Self::new("configmaps", "ConfigMap");
    pub const SECRETS: Self = Self::new("secrets", "Secret");
    pub const SERVICES: Self = Self::new("services", "Service");
    pub const SLICES: Self = Self::new("endpointslices.discovery.k8s.io", "EndpointSlice");
    pub const CLAIMS: Self = Self::new("persistentvolumeclaims", "PersistentVolumeClaim");
    pub const INGRESSES: Self = Self::new("ingresses.networking.k8s.io", "Ingress");
    pub const POLICIES: Self = Self::new("networkpolicies.networking.k8s.io", "NetworkPolicy");
    pub const BUDGETS: Self = Self::new("poddisruptionbudgets.policy", "PodDisruptionBudget");
    pub const QUOTAS: Self = Self::new("resourcequotas", "ResourceQuota");
    pub const EVENTS: Self = Self::new("events", "Event");
    pub const NAMESPACES: Self = Self::new("namespaces", "Namespace");
    pub const NODES: Self = Self::new("nodes", "Node");
    pub const VOLUMES: Self = Self::new("persistentvolumes", "PersistentVolume");
    pub const INGRESS_CLASSES: Self = Self::new("ingressclasses.networking.k8s.io", "IngressClass");
    pub const PRIORITY_CLASSES: Self = Self::new("priorityclasses.scheduling.k8s.io", "PriorityClass");
    pub const RUNTIME_CLASSES: Self = Self::new("runtimeclasses.node.k8s.io", "RuntimeClass");
    pub const STORAGE_CLASSES: Self = Self::new("storageclasses.storage.k8s.io", "StorageClass");

    /// What tenants' objects are copied to.
    pub const COPIED: [Self; 9] = [
        Self::PODS,
        Self::CONFIG_MAPS,
        Self::SECRETS,
        Self::SERVICES,
        Self::SLICES,
        Self::CLAIMS,
        Self::INGRESSES,
        Self::POLICIES,
        Self::BUDGETS,
    ];

    /// All that is made for tenants. In a shared namespace, a quota would hold them all together.
    pub fn made(has_own_namespaces: bool) -> impl Iterator<Item = Self> {
        Self::COPIED.into_iter().chain(has_own_namespaces.then_some(Self::QUOTAS))
    }

    const fn new(storage: &'static str, kind: &'static str) -> Self {
        Self { storage, kind }
    }

    pub fn plural(self) -> &'static str {
        self.storage.split('.').next().unwrap_or_default()
    }

    pub fn group(self) -> &'static str {
        self.storage.split_once('.').map_or("", |(_, group)| group)
    }

    pub fn api_version(self) -> String {
        if self.group().is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group()) }
    }

    /// The path of an object, or with an empty name of its collection. An empty namespace is the cluster's scope.
    pub fn path(self, namespace: &str, name: &str) -> String {
        let mut path = format!("/{}/{}", if self.group().is_empty() { "api" } else { "apis" }, self.api_version());
        let namespace = if namespace.is_empty() { ["", ""] } else { ["namespaces", namespace] };
        for segment in namespace.into_iter().chain([self.plural(), name]).filter(|segment| !segment.is_empty()) {
            path.push('/');
            path.extend(utf8_percent_encode(segment, RESERVED));
        }
        path
    }
}

/// What a host object is a copy of. The names of the variants are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Pod,
    /// The Secret that holds one pod's tokens.
    Tokens,
    ConfigMap,
    Secret,
    Service,
    EndpointSlice,
    Claim,
    Ingress,
    NetworkPolicy,
    Budget,
    /// One of the policies that fence a tenant in.
    Fence,
    /// The quota of a tenant's own namespace.
    Quota,
}

impl Kind {
    /// The kind that a tenant's resource is copied as.
    pub fn of(resource: &str) -> Option<Self> {
        use Kind::{Budget, Claim, ConfigMap, EndpointSlice, Ingress, NetworkPolicy, Pod, Secret, Service};
        let all = [Pod, ConfigMap, Secret, Service, EndpointSlice, Claim, Ingress, NetworkPolicy, Budget];
        all.into_iter().find(|kind| kind.api().storage == resource)
    }

    /// The host's resource.
    pub fn api(self) -> Api {
        match self {
            Self::Pod => Api::PODS,
            Self::ConfigMap => Api::CONFIG_MAPS,
            Self::Secret | Self::Tokens => Api::SECRETS,
            Self::Service => Api::SERVICES,
            Self::EndpointSlice => Api::SLICES,
            Self::Claim => Api::CLAIMS,
            Self::Ingress => Api::INGRESSES,
            Self::NetworkPolicy | Self::Fence => Api::POLICIES,
            Self::Quota => Api::QUOTAS,
            Self::Budget => Api::BUDGETS,
        }
    }

    /// The tenant's resource.
    pub fn source(self) -> &'static str {
        if self == Self::Tokens { Api::PODS.storage } else { self.api().storage }
    }

    /// Whether a copy belongs to one object, rather than to whichever object has its name.
    pub fn is_per_uid(self) -> bool {
        matches!(self, Self::Pod | Self::Tokens)
    }

    /// Whether it is copied only while something else on the host names it.
    pub fn is_on_demand(self) -> bool {
        matches!(self, Self::ConfigMap | Self::Secret)
    }

    /// The fields that are kept as the translation has them. Any other is the host's once the object exists.
    pub fn owned(self) -> &'static [&'static str] {
        match self {
            Self::Pod => &[],
            Self::ConfigMap => &["data", "binaryData"],
            Self::Secret | Self::Tokens => &["data"],
            Self::Service => &[
                "spec.type",
                "spec.ports",
                "spec.selector",
                "spec.sessionAffinity",
                "spec.sessionAffinityConfig",
                "spec.externalTrafficPolicy",
                "spec.internalTrafficPolicy",
                "spec.healthCheckNodePort",
                "spec.allocateLoadBalancerNodePorts",
                "spec.loadBalancerSourceRanges",
                "spec.publishNotReadyAddresses",
                "spec.trafficDistribution",
                "spec.ipFamilyPolicy",
            ],
            Self::EndpointSlice => &["endpoints", "ports"],
            Self::Claim => &["spec.resources", "spec.volumeAttributesClassName"],
            Self::Ingress => &["spec.defaultBackend", "spec.rules", "spec.tls"],
            Self::NetworkPolicy | Self::Budget | Self::Fence | Self::Quota => &["spec"],
        }
    }

    /// The fields that the host fills in during a write, which the tenant's reply carries.
    pub fn assigned(self) -> &'static [&'static str] {
        match self {
            Self::Service => {
                &["spec.clusterIP", "spec.clusterIPs", "spec.ipFamilies", "spec.ports", "spec.healthCheckNodePort"]
            }
            Self::Claim => &["spec.storageClassName"],
            _ => &[],
        }
    }

    /// The fields that the host sets later, which are mirrored. A pod's need more care.
    pub fn reported(self) -> &'static [&'static str] {
        match self {
            Self::Service | Self::Ingress => &["status.loadBalancer"],
            Self::Claim => &["status", "spec.volumeName", "spec.storageClassName"],
            _ => &[],
        }
    }
}
