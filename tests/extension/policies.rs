//! ValidatingAdmissionPolicies.

use lodger_harness::Request;
use serde_json::{Value, json};

use crate::side::{REGISTRATION, Side, compare, only, rule};

fn policy(side: &Side, case: &str, mut spec: Value) -> Value {
    let rules = [rule("*", "", "v1", "configmaps")];
    spec["matchConstraints"] = json!({"resourceRules": rules, "namespaceSelector": side.selector()});
    json!({"metadata": {"name": format!("{}-{case}", side.name)}, "spec": spec})
}

/// Binds a policy to the ConfigMap of its case.
fn install(side: &Side, case: &str, spec: Value, fields: Value) {
    let policy = policy(side, case, spec);
    let mut spec =
        json!({"policyName": policy["metadata"]["name"], "validationActions": ["Deny"], "matchResources": only(case)});
    json_patch::merge(&mut spec, &fields);
    side.client.post(&format!("{REGISTRATION}/validatingadmissionpolicies"), &policy).ok();
    let binding = json!({"metadata": policy["metadata"], "spec": spec});
    side.client.post(&format!("{REGISTRATION}/validatingadmissionpolicybindings"), &binding).ok();
}

fn await_all(side: &Side) {
    install(side, "last", checks("false"), json!({}));
    side.await_refusal("last", "failed expression");
}

fn checks(expression: &str) -> Value {
    json!({"validations": [{"expression": expression}]})
}

#[test]
fn policies_decide_as_in_kubernetes() {
    let with = |expression, fields: Value| {
        let mut spec = checks(expression);
        json_patch::merge(&mut spec, &fields);
        spec
    };
    let message =
        |text| json!({"validations": [{"expression": "false", "message": "plain", "messageExpression": text}]});
    let variables = json!({"variables": [
        {"name": "unused", "expression": "object.no.such"},
        {"name": "a", "expression": "object.data.a"},
        {"name": "twice", "expression": "variables.a + variables.a"},
    ]});
    let condition = |expression| json!({"matchConditions": [{"name": "c", "expression": expression}]});
    let costly = "[0,1,2,3,4,5,6,7,8,9].all(x, ".repeat(7) + "x >= 0" + &")".repeat(7);
    let cases = [
        ("passes", checks("object.data.a == 'b' && oldObject == null && request.operation == 'CREATE'"), 201),
        ("fails", checks("object.data.a == 'c'"), 422),
        ("reason", json!({"validations": [{"expression": "false", "reason": "Forbidden", "message": "no"}]}), 403),
        ("message", message("'it is ' + string(object.data.a)"), 422),
        ("message-fails", message("string(object.no.such)"), 422),
        ("message-of-lines", message("'a\\nb'"), 422),
        ("error", checks("object.data.z == 'c'"), 422),
        ("error-ignored", with("object.data.z == 'c'", json!({"failurePolicy": "Ignore"})), 201),
        ("variables", with("variables.twice == 'bb'", variables.clone()), 201),
        ("variable-fails", with("variables.unused == 1", variables), 422),
        ("skipped", with("false", condition("request.name == 'other'")), 201),
        ("condition-fails", with("true", condition("object.no == 1")), 422),
        ("namespace", checks("namespaceObject.metadata.labels.tier == 'gold'"), 201),
        ("may", checks("authorizer.requestResource.check('delete').allowed()"), 201),
        ("may-not", checks("authorizer.serviceAccount('a', 'b').path('/metrics').check('get').allowed()"), 422),
        ("costly", checks(&costly), 422),
    ];
    compare("policies", |side| {
        cases.iter().for_each(|(case, spec, _)| install(side, case, spec.clone(), json!({})));
        let two = json!({"validations": [{"expression": "false", "message": "one"}, {"expression": "false", "message": "two"}]});
        install(side, "warned", two, json!({"validationActions": ["Warn", "Audit"]}));
        install(side, "kept", checks("object != null || oldObject.data.a != 'b'"), json!({}));
        await_all(side);
        for (case, code) in cases.iter().map(|(case, _, code)| (*case, *code)).chain([("warned", 201), ("kept", 201)]) {
            side.expect(case, code, &side.create(case, json!({"a": "b"})));
        }
        side.expect("deletion", 422, &side.send(Request::new("DELETE", &side.path("configmaps/kept"))));
    });
}

#[test]
fn bindings_supply_params() {
    let cases = [
        ("named", json!({"name": "low"}), 422),
        ("higher", json!({"name": "high", "namespace": "params"}), 201),
        (
            "selected",
            json!({"selector": {"matchExpressions": [{"key": "case", "operator": "In", "values": ["low", "high"]}]}}),
            422,
        ),
        ("missing", json!({"name": "none"}), 422),
        ("optional", json!({"name": "none", "parameterNotFoundAction": "Allow"}), 201),
    ];
    compare("params", |side| {
        side.create("low", json!({"most": "1"})).ok();
        side.create("high", json!({"most": "9"})).ok();
        let validation = json!({"expression": "5 <= int(params.data.most)", "messageExpression": "'over ' + string(params.metadata.name)"});
        let spec = |kind| json!({"paramKind": {"apiVersion": "v1", "kind": kind}, "validations": [validation]});
        for (case, fields, _) in &cases {
            let mut reference = json!({"parameterNotFoundAction": "Deny"});
            json_patch::merge(&mut reference, fields);
            install(side, case, spec("ConfigMap"), json!({"paramRef": reference}));
        }
        await_all(side);
        side.await_refusal("named", "over low");
        for (case, _, code) in &cases {
            side.expect(case, *code, &side.create(case, json!({})));
        }
        install(side, "unknown", spec("Novel"), json!({}));
        side.await_refusal("unknown", "failed to configure");
        side.expect("unknown", 422, &side.create("unknown", json!({})));
    });
}

#[test]
fn an_expression_that_does_not_compile_is_refused() {
    compare("compiled", |side| {
        for expression in ["1 +", "'text'", "params.a == 1", "variables.none == 1", "request.novel == 1"] {
            let path = format!("{REGISTRATION}/validatingadmissionpolicies");
            let refusal = side.client.post(&path, &policy(side, "bad", checks(expression)));
            assert_eq!(refusal.code, 422, "{expression}");
            side.note(expression, refusal.json()["details"]["causes"][0]["field"].take());
        }
    });
}
