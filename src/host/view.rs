//! Typed views of JSON objects. Objects travel to and from the host as JSON, so that no field is lost, but decisions read
//! them through these, so that a misspelled field does not compile.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// An object's `metadata`, borrowed. An absent text reads as an empty one, as it does in Kubernetes.
#[derive(Clone, Copy)]
pub struct Metadata<'a>(&'a Value);

pub fn meta(object: &Value) -> Metadata<'_> {
    Metadata(&object["metadata"])
}

impl<'a> Metadata<'a> {
    fn text(self, field: &str) -> &'a str {
        self.0[field].as_str().unwrap_or_default()
    }

    fn entries(self, map: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.0[map].as_object().into_iter().flatten()
    }

    pub fn name(self) -> &'a str {
        self.text("name")
    }

    pub fn namespace(self) -> &'a str {
        self.text("namespace")
    }

    pub fn uid(self) -> &'a str {
        self.text("uid")
    }

    pub fn resource_version(self) -> &'a str {
        self.text("resourceVersion")
    }

    pub fn generation(self) -> Option<i64> {
        self.0["generation"].as_i64()
    }

    pub fn is_deleting(self) -> bool {
        !self.0["deletionTimestamp"].is_null()
    }

    pub fn deletion_grace_seconds(self) -> Option<i64> {
        self.0["deletionGracePeriodSeconds"].as_i64()
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        self.0["labels"][key].as_str()
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.0["annotations"][key].as_str()
    }

    pub fn labels(self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.entries("labels")
    }

    pub fn annotations(self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.entries("annotations")
    }

    pub fn owners(self) -> Vec<OwnerReference> {
        Vec::deserialize(&self.0["ownerReferences"]).unwrap_or_default()
    }

    pub fn has_controller(self) -> bool {
        self.owners().iter().any(|owner| owner.controller == Some(true))
    }

    /// Whether a field manager other than `manager` has set the field at this path.
    pub fn is_set_by_other_than(self, manager: &str, path: &[&str]) -> bool {
        let sets_it = |entry: &Value| {
            path.iter().try_fold(&entry["fieldsV1"], |fields, name| fields.get(format!("f:{name}"))).is_some()
        };
        values_at(self.0, "managedFields").into_iter().any(|entry| entry["manager"] != manager && sets_it(entry))
    }
}

/// An object's `spec`, which reads as an empty one if it is absent or of another shape.
pub fn spec<Spec: DeserializeOwned + Default>(object: &Value) -> Spec {
    Spec::deserialize(&object["spec"]).unwrap_or_default()
}

/// As [`spec`], for its `status`.
pub fn status<Status: DeserializeOwned + Default>(object: &Value) -> Status {
    Status::deserialize(&object["status"]).unwrap_or_default()
}

/// The objects in a list that the host has answered with.
pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

/// The few fields of a pod's spec that are read on every reconcile.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSummary {
    pub node_name: String,
    pub service_account_name: String,
    pub runtime_class_name: Option<String>,
    pub init_containers: Vec<ContainerSummary>,
    pub containers: Vec<ContainerSummary>,
    pub ephemeral_containers: Vec<ContainerSummary>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerSummary {
    pub name: String,
    pub image: String,
}

/// The status of a Service or an Ingress.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadBalanced {
    load_balancer: LoadBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Vec<Value>,
}

impl LoadBalanced {
    pub fn addresses_of(object: &Value) -> Vec<Value> {
        status::<Self>(object).load_balancer.ingress
    }
}

/// Every value at a dotted path, which passes through lists.
pub fn values_at<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().flat_map(|item| values_at(item, path)).collect(),
        _ if path.is_empty() => vec![value],
        _ => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            value.get(name).map_or_else(Vec::new, |field| values_at(field, rest))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn metadata_reads_as_empty_where_it_is_absent() {
        let empty = json!({"metadata": {"deletionTimestamp": null}});
        assert_eq!((meta(&empty).name(), meta(&empty).label("a"), meta(&empty).is_deleting()), ("", None, false));
        assert!(!meta(&Value::Null).has_controller());
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
        let full = json!({"metadata": {"labels": {"a.b/c": "d"}, "ownerReferences": [owner]}});
        assert_eq!((meta(&full).label("a.b/c"), meta(&full).has_controller()), (Some("d"), true));
    }

    #[test]
    fn a_field_is_set_by_the_managers_that_list_it() {
        let entry = json!({"manager": "kubelet", "fieldsV1": {"f:spec": {"f:nodeName": {}}}});
        let pod = json!({"metadata": {"managedFields": [entry]}});
        assert!(meta(&pod).is_set_by_other_than("kubectl", &["spec", "nodeName"]));
        assert!(!meta(&pod).is_set_by_other_than("kubelet", &["spec", "nodeName"]));
        assert!(!meta(&pod).is_set_by_other_than("kubectl", &["spec", "hostname"]));
    }
}
