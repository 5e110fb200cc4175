//! Owners of tenants: what an account of the management API may and may not do.

use lodger_harness::{Kubeconfig, Request, Run, eventually};
use serde_json::{Value, json};

use crate::{SECRETS, SHARED, TENANTS, WITH_DOMAIN, assert_contains, named, refused, who};

fn cli(account: &Kubeconfig, arguments: &str) -> Run {
    SHARED.cli(arguments).arg("--kubeconfig").arg(account.path())
}

fn tenant(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "lodger.dev/v1alpha1", "kind": "Tenant", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn an_account_sees_opens_and_deletes_only_its_own() {
    let [ci, rival] =
        ["ci", "'ci,spec.owner!=x' --token"].map(|name| SHARED.kubeconfig(&format!("account kubeconfig {name}")));
    let mut watch = ci.client().stream(&format!("{TENANTS}?watch=1"));
    cli(&rival, "tenant create rivals").run();
    assert_eq!(cli(&ci, "tenant create pr-1 -o json").json()["spec"]["owner"], "account:ci");
    assert_eq!(watch.event()["object"]["metadata"]["name"], "pr-1");
    for (account, own) in [(&ci, "pr-1"), (&rival, "rivals")] {
        assert_eq!(account.kubectl("get tenants -o name").run(), format!("tenant.lodger.dev/{own}\n"));
    }
    for selector in ["spec.owner!%3Daccount:ci", "metadata.name%3Drivals"] {
        assert_eq!(ci.client().get(&format!("{TENANTS}?fieldSelector={selector}")).ok()["items"], json!([]));
    }
    Kubeconfig::parse(&cli(&ci, "tenant kubeconfig pr-1").run()).client().get(SECRETS).ok();
    cli(&ci, "tenant revoke pr-1 --all").run();
    assert_eq!(ci.kubectl("auth can-i create tenants").run(), "yes\n");
    for command in [
        "tenant list rivals",
        "tenant kubeconfig rivals",
        "tenant revoke rivals --all",
        "tenant delete rivals",
        "doctor default",
        "account kubeconfig ci",
        "certs check",
        "certs rotate token-key --tenant pr-1",
    ] {
        refused(cli(&ci, command), &["forbidden", "account:ci"]);
    }
    assert_eq!([ci.client().delete(TENANTS).code, ci.client().get(SECRETS).code], [403, 403]);
    cli(&ci, "tenant delete pr-1 --wait").run();
    cli(&ci, "tenant delete pr-1 --ignore-not-found").run();

    SHARED.admin().client().patch(&format!("{TENANTS}/rivals"), &json!({"spec": {"owner": "account:ci"}})).ok();
    cli(&ci, "tenant kubeconfig rivals").run();
    refused(cli(&rival, "tenant kubeconfig rivals"), &["forbidden"]);
    SHARED.cli("account revoke ci").run();
    assert!(who(&ci) == Err(401) && who(&rival).is_ok());
    eventually("its watch ends", || watch.line().is_none());
}

/// The fields come from the schema, so one that is added later is tried too.
#[test]
fn without_the_verb_configure_only_harmless_fields_can_be_set() {
    let admin = WITH_DOMAIN.admin();
    let owner = WITH_DOMAIN.kubeconfig("account kubeconfig team");
    let rules = json!([{"apiGroups": ["lodger.dev"], "resources": ["tenants"], "verbs": ["create", "patch"]}]);
    let creator = admin.cluster_service_account("default", "creator", rules).client();
    let schemas = admin.client().get("/openapi/v3/apis/lodger.dev/v1alpha1").ok()["components"]["schemas"].take();
    let fields = schemas["dev.lodger.v1alpha1.Tenant"]["properties"]["spec"]["properties"].as_object().unwrap();
    let (client, path) = (owner.client(), format!("{TENANTS}/teams"));
    let harmless = json!({"controllers": "External", "oidc": {"issuer": "https://localhost", "audiences": ["a"]}});
    owner.kubectl("apply --server-side -f -").stdin(tenant("teams", harmless.clone()).to_string()).run();
    assert!(fields.contains_key("alwaysPullImages"));
    let about_its_life = ["asleep", "cloneOf", "manifests", "sleepAfter", "ttl"];
    client.patch(&path, &json!({"spec": {"asleep": true, "sleepAfter": "1h", "ttl": "1h"}})).ok();
    assert_contains(&creator.patch(&path, &json!({"spec": {"ttl": "1s"}})).text(), &["spec.ttl", "delete"]);
    assert_contains(&creator.patch(&path, &json!({"spec": {"manifests": []}})).text(), &["may not open it"]);
    let is_guarded = |field: &str| harmless.get(field).is_none() && !about_its_life.contains(&field);
    for (field, schema) in fields.iter().filter(|(field, _)| is_guarded(field)) {
        let value = match schema["type"].as_str().unwrap() {
            "object" if field == "exportKubeconfig" => json!({"namespace": "a", "name": "b"}),
            "object" => json!({}),
            "array" => json!([]),
            "boolean" => json!(true),
            "string" => schema["enum"].get(0).cloned().unwrap_or(json!("other")),
            _ => json!(1),
        };
        let spec = json!({field: value});
        for client in [&client, &creator] {
            for reply in
                [client.post(TENANTS, &tenant("more", spec.clone())), client.patch(&path, &json!({"spec": spec}))]
            {
                assert_eq!(reply.code, 403, "{field}: {reply:?}");
                assert_contains(&reply.text(), &[&format!("spec.{field}"), "configure"]);
            }
        }
    }
    admin.client().patch(&path, &json!({"spec": {"alwaysPullImages": true}})).ok();
    assert_eq!(client.patch(&path, &json!({"spec": {"alwaysPullImages": null}})).code, 403);
    assert_eq!(
        client.patch(&path, &json!({"spec": {"owner": null, "oidc": null}})).ok()["spec"]["owner"],
        "account:team"
    );
    assert_eq!(client.patch(&path, &json!({"metadata": {"finalizers": ["a.test/stay"]}})).code, 403);
    assert_eq!(client.send(Request::new("PUT", &format!("{path}/status")).json(&named("teams"))).code, 403);
}
