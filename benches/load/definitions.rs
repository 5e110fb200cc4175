//! Custom resource definitions.

use lodger_harness::{Kubeconfig, eventually};
use serde_json::{Map, Value, json};

pub const PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const GROUPS: usize = 10;

/// Has a kind of `bench.test/v1` served, with this schema for its `spec`.
pub fn install(administrator: &Kubeconfig, kind: &str, spec: &Value) {
    let (client, all) = (administrator.client(), format!("/apis/bench.test/v1/{}s", kind.to_lowercase()));
    client.post(PATH, &definition("bench.test", kind, &["v1"], spec)).ok();
    eventually("it is served", || client.get(&all).is_success());
}

/// That of a [`sizeable`] one.
pub fn group(round: usize, number: usize) -> String {
    format!("g{}.r{round}.bench.test", number % GROUPS)
}

pub fn definition(group: &str, kind: &str, versions: &[&str], spec: &Value) -> Value {
    let (plural, schema) =
        (format!("{}s", kind.to_lowercase()), json!({"type": "object", "properties": {"spec": spec}}));
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": {"openAPIV3Schema": schema}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")}, "spec": {
        "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
        "versions": versions.iter().map(version).collect::<Vec<_>>(),
    }})
}

/// About 15 KiB a version, with ten CEL rules and ten patterns. Every third has three versions.
pub fn sizeable(round: usize, number: usize) -> Value {
    let described = |kind: &str| json!({"type": kind, "description": "What this field is for. ".repeat(5)});
    let section = |at: usize| {
        let mut fields: Map<_, _> = (0..8).map(|field| (format!("n{field}"), described("integer"))).collect();
        fields.insert("name".into(), json!({"type": "string", "pattern": format!("^[a-z]{{1,{}}}$", at + 20)}));
        let rules = [json!({"rule": format!("self.n0 <= self.n1 + {number}")})];
        (format!("section{at}"), json!({"type": "object", "properties": fields, "x-kubernetes-validations": rules}))
    };
    let spec = json!({"type": "object", "properties": (0..10).map(section).collect::<Map<_, _>>()});
    let versions: &[_] = if number.is_multiple_of(3) { &["v1", "v1beta1", "v1alpha1"] } else { &["v1"] };
    definition(&group(round, number), &format!("Part{number}"), versions, &spec)
}
