//! The typed view of an object that has a spec and a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// A missing spec or status reads as an empty one, as it does in Kubernetes.
#[derive(Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default, Status: Default> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}
