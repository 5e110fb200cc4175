//! `lodger tenant` and the management API.

use lodger_harness::{Credential, Kubeconfig, Request, tools};
use serde_json::json;

use crate::{SECRETS, SHARED, assert_contains, in_project, named, refused, start};

fn manifest(name: &str, rest: &str) -> String {
    format!("apiVersion: lodger.dev/v1alpha1\nkind: Tenant\nmetadata: {{name: {name}}}\n{rest}\n")
}

#[test]
fn create_list_and_delete() {
    let cli = |arguments| SHARED.cli(arguments);
    assert_eq!(cli("tenant create plain").run(), "tenant/plain created\n");
    refused(cli("tenant create plain"), &["\"plain\" already exists"]);
    assert_eq!(cli("tenant create plain --if-not-exists").run(), "tenant/plain unchanged\n");
    refused(cli("tenant create Not_a_name"), &["metadata.name", "Not_a_name"]);

    let table = cli("tenant list plain").run();
    let starts: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(starts, [["NAME", "STATUS"], ["plain", "Ready"]]);
    assert!(
        cli("tenant list -o json").json()["items"].as_array().unwrap().iter().any(|t| t["metadata"]["name"] == "plain")
    );
    assert_contains(&cli("tenant list plain -o yaml").run(), &["kind: Tenant\n", "  name: plain\n"]);

    refused(cli("tenant delete 'plain?x'"), &["\"plain?x\" not found"]);
    assert_eq!(cli("tenant delete plain --wait").run(), "tenant/plain deleted\n");
    for command in ["tenant list plain", "tenant delete plain", "tenant kubeconfig plain", "connect plain -- true"] {
        refused(cli(command), &["\"plain\" not found"]);
    }
    assert_eq!(cli("tenant delete plain --ignore-not-found").run(), "");
}

#[test]
fn create_reads_manifests_as_people_save_them() {
    let from = |text: &str, flags: &str| SHARED.cli(&format!("tenant create -f - {flags}")).stdin(text);
    let two = format!(
        "\u{feff}# Ours\n---\n{}---\n{}---\n",
        manifest("one", ""),
        manifest("two", "spec: {controllers: External}")
    );
    let created = from(&two.replace('\n', "\r\n"), "-o json").json();
    assert_eq!(created["items"][0]["metadata"]["name"], "one");
    assert_eq!(created["items"][1]["spec"]["controllers"], "External");

    let sample = SHARED.cli("tenant create renamed -o json -f").arg(in_project("config/tenant.yaml")).json();
    assert_eq!(
        (&sample["metadata"]["name"], &sample["metadata"]["labels"]),
        (&json!("renamed"), &json!({"team": "shop"}))
    );

    let partly = from(&[manifest("three", ""), manifest("one", "")].join("---\n"), "").output();
    assert_eq!((partly.code, partly.stdout.as_str()), (Some(1), "tenant/three created\n"));

    refused(from(&two, "both"), &["several tenants"]);
    refused(from("# nothing\n", ""), &["empty"]);
    refused(from("kind: Pod", ""), &["kind: Tenant"]);
    refused(from(&manifest("bad", "spec: {controlers: External}"), ""), &["unknown field", "spec.controlers"]);
    refused(from(&manifest("bad", "spec: {controllers: Some}"), ""), &["spec.controllers", "External"]);
}

#[test]
fn a_kubeconfig_has_a_certificate_or_a_token() {
    SHARED.cli("tenant create keyed").run();
    let by_certificate = Kubeconfig::parse(&SHARED.cli("tenant kubeconfig keyed").run());
    let by_token = Kubeconfig::parse(&SHARED.cli("tenant kubeconfig keyed --token -o json").run());
    assert!(matches!(by_certificate.credential(), Credential::Certificate { .. }));
    assert!(matches!(by_token.credential(), Credential::Token(_)));
    let created = by_certificate.client().post(SECRETS, &named("a")).ok();
    assert_eq!(by_token.client().get(&format!("{SECRETS}/a")).ok(), created);

    let with = |kubeconfig: &Kubeconfig| SHARED.cli("tenant list keyed --kubeconfig").arg(kubeconfig.path());
    assert_contains(&with(&SHARED.admin()).env("LODGER_DATA_DIR", "elsewhere").run(), &["keyed"]);
    refused(with(&by_token), &["management API", "admin.kubeconfig"]);
    refused(with(&by_token.with(Credential::Token("stale".into()))), &["credential", "admin.kubeconfig"]);
}

#[test]
fn kubectl_manages_tenants() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    let admin = SHARED.admin();
    let apply = || admin.kubectl("apply -f").arg(in_project("config/tenant.yaml")).run();
    assert_eq!([apply(), apply()], ["tenant.lodger.dev/acme created\n", "tenant.lodger.dev/acme unchanged\n"]);
    admin.kubectl("wait tenant/acme --for=condition=Ready").run();
    assert_contains(&admin.kubectl("get tenant acme -o wide").run(), &["STATUS", "CONTROLLERS", "Ready", "Builtin"]);
    assert_contains(&admin.kubectl("explain tenant.spec").run(), &["alwaysPullImages", "Builtin, External"]);
    Kubeconfig::parse(&SHARED.cli("tenant kubeconfig acme").run()).client().get(SECRETS).ok();
    admin.kubectl("delete tenant acme").run();
    refused(SHARED.cli("tenant list acme"), &["not found"]);
}

#[test]
fn a_deleted_tenant_is_cut_off_and_its_namesake_is_a_stranger() {
    let mut server = start();
    let by_certificate = server.tenant("acme");
    let by_token = Kubeconfig::parse(&server.cli("tenant kubeconfig acme --token").run());
    let (connection, token_connection) = (by_certificate.client(), by_token.client());
    let watches = [connection.clone(), by_certificate.http1_client(), token_connection.clone()]
        .map(|client| client.stream(&format!("{SECRETS}?watch=true")));
    connection.post(SECRETS, &named("a")).ok();

    server.cli("tenant delete acme").run();
    server.cli("tenant create acme --if-not-exists").run();
    for mut watch in watches {
        assert_eq!(watch.event()["type"], "ADDED");
        assert_eq!(watch.line(), None);
    }
    lodger_harness::eventually("the connection closes", || connection.try_send(Request::get("/version")).is_err());
    assert_eq!(token_connection.get(SECRETS).code, 401);

    let namesake = Kubeconfig::parse(&server.cli("tenant kubeconfig acme").run());
    let is_a_stranger = || {
        assert_eq!(namesake.client().get(SECRETS).ok()["items"], json!([]));
        assert_eq!([&by_certificate, &by_token].map(|old| old.client().get(SECRETS).code), [401, 401]);
    };
    is_a_stranger();
    server.restart();
    is_a_stranger();
}
