//! No key, token or Secret's data reaches the log, an audit event, a metric, a trace or an error.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use lodger_harness::{Connection, Credential, Kubeconfig, Lodger, Protocol, Request, Scratch};
use serde_json::json;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::operations::Collector;
use crate::{BINARY, SECRETS, TENANTS, token_in};

const DATA: &str = "correct-horse-battery-staple";

/// A piece of the credential that nothing public has in it.
fn secret_part(kubeconfig: &Kubeconfig) -> String {
    match kubeconfig.credential() {
        Credential::Token(token) => token.rsplit('.').next().unwrap()[..40].to_owned(),
        Credential::Certificate { key, .. } => key.lines().nth(2).unwrap()[..24].to_owned(),
        Credential::Anonymous => panic!("it has none"),
    }
}

/// Writes of a Secret that fail, each in its own way.
fn mistakes() -> Vec<Request> {
    let (encoded, one) = (BASE64_STANDARD.encode(DATA), format!("{SECRETS}/one"));
    let create = |mut secret: serde_json::Value| {
        secret["metadata"] = json!({"name": "two"});
        Request::new("POST", &format!("{SECRETS}?fieldValidation=Strict")).json(&secret)
    };
    let patch = |query: &str, kind: &str, body: String| {
        Request::new("PATCH", &format!("{one}{query}")).body(&format!("application/{kind}"), body)
    };
    let applied = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "one"}, "data": {"a": BASE64_STANDARD.encode(format!("{DATA}!!"))}});
    vec![
        create(json!({"data": {"a": DATA}})),
        create(json!({"data": {"a/b": encoded}})),
        create(json!({"data": DATA})),
        create(json!({"stringData": {"a": [DATA]}})),
        create(json!({"stringDate": {"a": DATA}})),
        create(json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": DATA}})),
        Request::new("POST", SECRETS).body("application/yaml", format!("stringData:\n  a: \"{DATA}\n b: [")),
        Request::new("POST", SECRETS).body("application/json", format!(r#"{{"stringData": {{"a": {DATA}}}}}"#)),
        patch("", "merge-patch+json", json!({"stringData": {"b": DATA}}).to_string()),
        patch("", "merge-patch+json", json!({"data": {"b": 1, "c": encoded}}).to_string()),
        patch("?fieldValidation=Strict", "merge-patch+json", json!({"stringDate": {"b": DATA}}).to_string()),
        patch(
            "?fieldValidation=Strict",
            "json-patch+json",
            json!([{"op": "add", "path": "/unknown", "value": DATA}]).to_string(),
        ),
        patch("", "json-patch+json", json!([{"op": "test", "path": "/data/a", "value": ""}]).to_string()),
        patch("", "strategic-merge-patch+json", json!({"data": {"b": 1}}).to_string()),
        patch("", "strategic-merge-patch+json", json!({"data": {"$patch": "bad", "b": encoded}}).to_string()),
        patch(
            "?fieldManager=other",
            "apply-patch+yaml",
            format!("{{apiVersion: v1, kind: Secret, stringData: {{a: [{DATA}]}}}}"),
        ),
        patch("?fieldManager=other", "apply-patch+yaml", applied.to_string()),
    ]
}

#[tokio::test]
async fn nothing_secret_is_logged_at_any_level_or_quoted_in_an_error() {
    let folder = Scratch::new("secrecy");
    folder.write("policy.yaml", "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: RequestResponse}]}");
    let collector = Collector::start();
    let config = json!({
        "domain": "k8s.test", "oidcProviders": ["localhost:1"], "audit": {"path": "audit.log", "policyFile": "policy.yaml"},
        "traces": {"endpoint": collector.url, "sampleRatio": 1},
    });
    let config = folder.write("lodger.yaml", config.to_string());
    let mut server = Lodger::start_logging(BINARY, &["--config", &config], Some("trace"));
    let remote = server.kubeconfig("account kubeconfig ci");
    let admin = server.tenant_with("acme", json!({"oidc": {"issuer": "https://localhost:1", "audiences": ["a"]}}));
    let by_token = server.kubeconfig("tenant kubeconfig acme --token");
    let account = admin.service_account("default", "robot", json!([]));
    let mut secrets =
        [&admin, &remote, &by_token, &account, &server.admin(), &server.default_tenant()].map(secret_part).to_vec();
    let hex: String = DATA.bytes().map(|byte| format!("{byte:02x}")).collect();
    secrets.extend([DATA.to_owned(), BASE64_STANDARD.encode(DATA)[..32].to_owned(), hex, "PRIVATE KEY".to_owned()]);

    let client = by_token.client();
    client.post(SECRETS, &json!({"metadata": {"name": "one"}, "immutable": true, "stringData": {"a": DATA}})).ok();
    let upgrade = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
    ];
    let watch = upgrade
        .iter()
        .fold(Request::get(&format!("{SECRETS}?watch=1")), |request, (name, value)| request.header(name, value));
    let response = Connection::open(&by_token, Protocol::Http1).await.unwrap().start(watch).await.unwrap();
    let upgraded = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let event = WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await.next().await.unwrap().unwrap();
    assert!(secrets.iter().any(|secret| event.to_text().unwrap().contains(secret)));

    let mut failures: Vec<_> = mistakes().into_iter().map(|request| client.send(request)).collect();
    failures.push(account.client().get(SECRETS));
    failures.push(account.client().get(&format!("{SECRETS}?token={}", token_in(&by_token))));
    failures.push(account.client().get(&format!("/api/v1/namespaces/default/pods/a/proxy/{}", token_in(&by_token))));
    failures.push(by_token.asking_for("default.k8s.test").client().get(SECRETS));
    failures.push(admin.with(Credential::Token(format!("{}x", token_in(&by_token)))).client().get(SECRETS));
    let Credential::Certificate { key, .. } = admin.credential() else { panic!("no key") };
    let mistaken = json!({"spec": {"oidc": {"certificateAuthority": key}}});
    failures.push(server.admin().client().patch(&format!("{TENANTS}/acme"), &mistaken));
    server.cli("certs rotate token-key --tenant acme").run();
    server.cli("tenant revoke acme --all").run();
    failures.push(client.get(SECRETS));
    assert!(failures.iter().all(|reply| !reply.is_success()), "{failures:#?}");

    let mut shown: Vec<_> = failures.iter().map(|reply| format!("{:?} {}", reply.headers, reply.text())).collect();
    let damaged = Scratch::of_process()
        .write("damaged", std::fs::read_to_string(by_token.path()).unwrap().replace("token: ", "token: ["));
    shown.push(server.cli("tenant list --kubeconfig").arg(&damaged).fails());
    shown.push(server.cli("tenant kubeconfig acme --merge").env("KUBECONFIG", &damaged).fails());
    shown.extend(
        ["certs check -o json", "doctor acme", "tenant list -o json", "top -o json"]
            .map(|command| server.cli(command).output().stdout),
    );
    let metrics = server.admin().client().get("/metrics").text().into_owned();
    assert!(metrics.contains(r#"lodger_tenant_requests_total{tenant="acme"}"#), "{metrics}");
    server.terminate();
    let traces = json!(collector.spans()).to_string();
    assert!(traces.contains("/pods/a/proxy") && server.log().contains("/pods/a/proxy"), "{traces}");
    shown.extend([metrics, traces]);
    server.restart();
    server.terminate();
    assert!(server.log().contains("revoked credentials"));
    let audited = std::fs::read_to_string(folder.path("audit.log")).unwrap();
    assert!(audited.contains("/installation/kubeconfig"));
    shown.extend([server.log(), audited]);
    let leaks: Vec<_> = shown
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| secrets.iter().any(|secret| line.contains(secret)))
        .collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}
