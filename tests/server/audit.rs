//! Audit events, beside those that kube-apiserver writes for the same requests under the same policy.

use lodger_harness::{Cluster, Credential, Kubeconfig, Level, Lodger, Request, Scratch, eventually};
use serde_json::{Value, json};

use crate::{BINARY, SECRETS, assert_contains, named};

const MAPS: &str = "/api/v1/namespaces/audited/configmaps";
const AGENT: &str = "auditor";
/// kube-apiserver believes every sender.
const PROXIES: &str = "proxies: {forwardedFor: [127.0.0.1, 192.0.2.2]}";
const POLICY: &str = r#"
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
  - {level: None, users: ["system:apiserver"]}
  - {level: None, nonResourceURLs: [/readyz*]}
  - {level: Metadata, nonResourceURLs: ["*"], omitStages: [RequestReceived]}
  - {level: None, verbs: [get], resources: [{resources: [configmaps], resourceNames: [unseen]}]}
  - {level: Metadata, userGroups: ["system:serviceaccounts"], namespaces: [""]}
  - {level: Metadata, resources: [{resources: [namespaces/*, "*/log"]}, {group: apps}]}
  - {level: Request, verbs: [update]}
  - {level: RequestResponse}
"#;

/// A server that audits, and the path of its events.
fn audited(name: &str, settings: &str) -> (Lodger, String) {
    let scratch = Scratch::of_process();
    scratch.write(&format!("{name}-policy.yaml"), POLICY);
    let config = format!("audit: {{path: {name}.log, policyFile: {name}-policy.yaml, {settings}}}\n{PROXIES}");
    let config = scratch.write(&format!("{name}-config.yaml"), config);
    (Lodger::start(BINARY, &["--config", &config]), scratch.path(&format!("{name}.log")))
}

fn events(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.starts_with('{') && line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Makes the requests, each with its number as its `Audit-Id`, and returns their events.
fn play(admin: &Kubeconfig, log: &str) -> Vec<Value> {
    let client = admin.client();
    client.post("/api/v1/namespaces", &named("audited")).ok();
    let reader = admin
        .service_account(
            "audited",
            "reader",
            json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]),
        )
        .client();
    eventually("the role is in force", || reader.get(&format!("{MAPS}/a")).code == 404);
    let forger = admin.with(Credential::Token("forged".into())).client();
    let map =
        |metadata: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}});
    let one = format!("{MAPS}/a");
    let requests = [
        (
            &client,
            Request::new("POST", MAPS)
                .json(&map(json!({"name": "a"})))
                .header("x-forwarded-for", "192.0.2.1, 192.0.2.2"),
        ),
        (&client, Request::new("POST", MAPS).json(&map(json!({"name": "a"})))),
        (&client, Request::get(&format!("{MAPS}/none"))),
        (&client, Request::get(&format!("{MAPS}/unseen"))),
        (&client, Request::get(&format!("{MAPS}?fieldSelector=metadata.name%3Da"))),
        (&client, Request::get(&format!("{MAPS}?watch=true&timeoutSeconds=1"))),
        (&client, Request::new("PUT", &one).json(&map(json!({"name": "a", "resourceVersion": "1"})))),
        (&client, Request::new("PATCH", &one).body("application/merge-patch+json", r#"{"data":{"c":"d"}}"#)),
        (&client, Request::get(&one).header("impersonate-user", "bob").header("impersonate-group", "system:masters")),
        (&client, Request::get(&one).header("impersonate-user", "bob")),
        (&client, Request::get("/api/v1/namespaces/audited")),
        (&client, Request::get("/api/v1/namespaces/audited/pods/none/log")),
        (&client, Request::get("/apis/apps/v1/deployments")),
        (&client, Request::get("/readyz")),
        (&client, Request::get("/version")),
        (&reader, Request::get(&one)),
        (&reader, Request::get(MAPS)),
        (&reader, Request::get("/api/v1/nodes")),
        (&reader, Request::get(&one).header("impersonate-user", "bob")),
        (&forger, Request::get(&one)),
        (&client, Request::new("DELETE", &one)),
    ];
    let last = (requests.len() - 1).to_string();
    for (id, (client, request)) in requests.into_iter().enumerate() {
        let reply = client.send(request.header("user-agent", AGENT).header("audit-id", &id.to_string()));
        assert_eq!(reply.header("audit-id"), Some(id.to_string().as_str()));
    }
    let mut own = eventually("the last event is written", || {
        let all = events(&std::fs::read_to_string(log).unwrap());
        all.iter().any(|event| event["auditID"] == last && event["stage"] == "ResponseComplete").then_some(all)
    });
    own.retain(|event| event["userAgent"] == AGENT);
    own.sort_by_key(|event| event["auditID"].as_str().unwrap().parse::<u32>().unwrap());
    own
}

/// Keeps the shape of what varies, and drops what only one side has.
fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            fields.retain(|name, _| !name.starts_with("lodger.dev/") && !name.contains("latency") && name != "extra");
            for (name, field) in fields.iter_mut() {
                match name.as_str() {
                    "requestReceivedTimestamp" | "stageTimestamp" | "creationTimestamp" | "uid" => {
                        *field = field.as_str().unwrap().len().into();
                    }
                    "resourceVersion" => *field = Value::Null,
                    "user" if field["groups"][0] == "system:masters" => *field = field["groups"].take(),
                    _ => mask(field),
                }
            }
            fields.retain(|name, field| name != "annotations" || *field != json!({}));
        }
        _ => {}
    }
}

#[test]
fn events_are_those_of_kube_apiserver_with_the_tenant_added() {
    let (lodger, log) = audited("compared", "");
    let mut own = play(&lodger.tenant_with("acme", json!({"controllers": "External"})), &log);
    assert_eq!(own.len(), 38);
    for event in &own {
        let tenant = if event["responseStatus"]["code"] == 401 { Value::Null } else { "acme".into() };
        assert_eq!(event["annotations"]["lodger.dev/tenant"], tenant, "{event}");
    }
    let scratch = Scratch::of_process();
    let (policy, log) = (scratch.path("compared-policy.yaml"), scratch.path("real.log"));
    let flags = ["--audit-policy-file", &policy, "--audit-log-path", &log];
    let Some(real) = Cluster::start_with(Level::Api, "kube-apiserver", &flags) else { return };
    let mut real = play(real.admin(), &log);
    own.iter_mut().chain(&mut real).for_each(mask);
    let different = own.iter().zip(&real).filter(|(own, real)| own != real);
    let different: Vec<_> = different.map(|(own, real)| format!("ours {own}\nreal {real}")).collect();
    assert!(different.is_empty() && own.len() == real.len(), "{}", different.join("\n\n"));
}

#[test]
fn no_secret_token_or_key_is_written_at_the_highest_level() {
    const PLAIN: &str = "hunter2-hunter2";
    const ENCODED: &str = "aHVudGVyMi1odW50ZXIy";
    let (mut lodger, log) = audited("discreet", "maxSize: 8Ki, maxBackups: 100");
    let admin = lodger.tenant("acme");
    let (client, maps) = (admin.client(), "/api/v1/namespaces/default/configmaps");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"a": ENCODED}, "stringData": {"b": PLAIN}});
    admin.kubectl("apply --validate=false -f -").stdin(secret.to_string()).run();
    client.get(SECRETS).ok();
    assert_eq!(client.patch(&format!("{SECRETS}/a"), &json!({"data": {"c": PLAIN}})).code, 422);
    assert_eq!(client.post(maps, &secret).code, 400);
    let Credential::Token(token) = admin.service_account("default", "robot", json!([])).credential().clone() else {
        panic!()
    };
    let Credential::Certificate { key, .. } = admin.credential() else { panic!() };
    client.post("/apis/authentication.k8s.io/v1/tokenreviews", &json!({"spec": {"token": PLAIN}})).ok();
    client
        .post(maps, &json!({"metadata": {"name": "careless"}, "data": {"token": token, "key": key, "colour": "teal"}}))
        .ok();
    client.get(&format!("{maps}?access_token={PLAIN}")).ok();
    assert_eq!(admin.with(Credential::Token(PLAIN.into())).client().get(maps).code, 401);
    let id = client.delete(&format!("{SECRETS}/a")).header("audit-id").unwrap().to_owned();
    assert!(lodger.terminate().success());

    let rotated: Vec<_> = (1..).map_while(|age| std::fs::read_to_string(format!("{log}.{age}")).ok()).collect();
    assert!(!rotated.is_empty());
    let text = rotated.concat() + &std::fs::read_to_string(&log).unwrap();
    for private in [PLAIN, ENCODED, token.rsplit('.').next().unwrap(), key.lines().nth(1).unwrap(), "client-key-data"] {
        assert!(!text.contains(private), "{private} in {:?}", text.lines().find(|line| line.contains(private)));
    }
    assert_contains(&text, &["teal", "/kubeconfig", "/token", "tokenreviews"]);
    let deleted =
        events(&text).into_iter().find(|event| event["auditID"] == id && event["stage"] == "ResponseComplete").unwrap();
    assert_eq!((&deleted["level"], &deleted["objectRef"]["name"]), (&json!("Metadata"), &json!("a")));
}

#[test]
fn events_go_to_standard_output_with_refusals_by_a_limit_among_them() {
    let config = Scratch::of_process().write("stdout-config.yaml", "audit: {path: '-'}\nlimits: {watches: 1}");
    let lodger = Lodger::start(BINARY, &["--config", &config]);
    let (client, watch) = (lodger.default_tenant().client(), format!("{SECRETS}?watch=true"));
    let _first = client.stream(&watch);
    assert_eq!(client.get(&watch).code, 429);
    let is_refusal = |event: &Value| event["responseStatus"]["code"] == 429;
    let event = eventually("it is written", || events(&lodger.log()).into_iter().find(is_refusal));
    assert_eq!((&event["level"], &event["annotations"]["lodger.dev/tenant"]), (&json!("Metadata"), &json!("default")));

    for (settings, cause) in [
        ("{policyFile: p.yaml}", "audit.path is not set"),
        ("{path: '-', maxSize: 1Mi}", "is not rotated"),
        ("{path: a.log, policyFile: none.yaml}", "cannot read audit.policyFile"),
    ] {
        let config = Scratch::of_process().write("mistaken-config.yaml", format!("audit: {settings}"));
        crate::refused(lodger.cli("serve --config").arg(config), &[cause]);
    }
}
