//! The kinds of `networking.k8s.io` and `discovery.k8s.io`.

mod endpoint_slice;
mod ingress;
mod ingress_class;
mod network_policy;
mod ranges;

pub use endpoint_slice::{
    EndpointSlices, MANAGED_BY_LABEL, MIRRORING_CONTROLLER, SERVICE_NAME_LABEL, SLICE_CONTROLLER,
};
pub use ingress::Ingresses;
pub use ingress_class::IngressClasses;
pub use network_policy::NetworkPolicies;
pub use ranges::{IpAddresses, ServiceCidrs};
