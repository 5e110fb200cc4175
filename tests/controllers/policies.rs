//! The type checking of ValidatingAdmissionPolicies.

use serde_json::{Value, json};

use crate::stage::{Stage, on_both, on_lodger};

fn rule(group: &str, resources: &[&str]) -> Value {
    json!({"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["v1"], "resources": resources})
}

/// The status of the stage's policy once it has this spec. It has no binding, and so no effect.
fn checked(stage: &Stage, spec: Value) -> Value {
    let (policies, name) =
        (stage.cluster_wide("admissionregistration.k8s.io/v1/validatingadmissionpolicies"), &stage.namespace);
    let spec = json!({"spec": spec});
    let written = if policies.get(name).is_some() { policies.patch(name, spec) } else { policies.create(name, spec) };
    let is_checked = |policy: &Value| policy["status"]["observedGeneration"] == written["metadata"]["generation"];
    policies.await_that(name, is_checked)["status"].take()
}

#[test]
fn a_policy_is_told_which_expressions_do_not_fit_its_kinds() {
    on_both(|stage| {
        let faulty = checked(
            stage,
            json!({
                "matchConstraints": {"resourceRules": [rule("apps", &["deployments", "daemonsets", "deployments/scale"]), rule("*", &["pods"])]},
                "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
                "variables": [{"name": "pod", "expression": "object.spec.template.spec"}],
                "validations": [
                    {"expression": "object.spec.replicas > 1", "messageExpression": "'by ' + object.metadata.nam"},
                    {"expression": "variables.pod.containers.all(c, c.image.startsWith(params.data.registry))"},
                    {"expression": "oldObject.metadata.labels.a == 1 || has(params.spec)"},
                    {"expression": "object.metadata.creationTimestamp < timestamp('2040-01-01T00:00:00Z')"},
                ],
            }),
        );
        assert_eq!(faulty["typeChecking"]["expressionWarnings"].as_array().map(Vec::len), Some(3), "{faulty}");
        let mended = checked(stage, json!({"validations": [{"expression": "object.spec.minReadySeconds > 1"}]}));
        assert_eq!(mended["typeChecking"]["expressionWarnings"], Value::Null);
        faulty
    });
}

#[test]
fn a_custom_kind_has_the_types_of_its_schema() {
    let stage = on_lodger();
    let schema = json!({"type": "object", "properties": {"wait": {"type": "string", "format": "duration"}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"plural": "kites", "kind": "Kite"});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": [version]});
    stage
        .cluster_wide("apiextensions.k8s.io/v1/customresourcedefinitions")
        .create("kites.example.com", json!({"spec": spec}));
    let status = checked(
        &stage,
        json!({
            "matchConstraints": {"resourceRules": [rule("example.com", &["kites"])]},
            "validations": [{"expression": "object.wait < duration('1h') && has(object.metadata.labels)"}, {"expression": "has(object.weight)"}],
        }),
    );
    let [warning] = status["typeChecking"]["expressionWarnings"].as_array().unwrap().as_slice() else {
        panic!("{status}")
    };
    assert_eq!(warning["fieldRef"], "spec.validations[1].expression");
    assert!(warning["warning"].as_str().unwrap().contains("undefined field 'weight'"), "{warning}");
}
