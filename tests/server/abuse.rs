//! Input that is made to cost much. The server runs under a cap on memory, and has to refuse each and go on.

use std::io::{Read, Write};
use std::sync::LazyLock;

use lodger_harness::{Client, Credential, Kubeconfig, Lodger, PATIENCE, Protocol, Request, Response, eventually};
use serde_json::{Value, json};

use crate::raw::Raw;
use crate::{SECRETS, assert_contains};

const PODS: &str = "/api/v1/namespaces/default/pods";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The allocator reserves the first gigabyte at the start, so what is really used is checked too.
const CAP_BYTES: u64 = 1536 << 20;
const MOST_USED_BYTES: u64 = 768 << 20;

static LODGER: LazyLock<Lodger> = LazyLock::new(|| {
    let lodger = crate::start();
    lodger.cap_memory(CAP_BYTES);
    lodger
});

#[track_caller]
fn assert_unharmed() {
    LODGER.default_tenant().client().get(SECRETS).ok();
    assert!(LODGER.peak_memory() < MOST_USED_BYTES, "{} MiB", LODGER.peak_memory() >> 20);
    assert!(!LODGER.log().contains("panicked"), "{}", LODGER.log());
}

#[track_caller]
fn assert_refused(response: Response, code: u16, cause: &str) {
    assert!(response.code == code && response.text().contains(cause), "not {code} {cause:?}: {response:?}");
    assert_unharmed();
}

fn send(client: &Client, line: (&str, &str), content_type: &str, body: impl Into<Vec<u8>>) -> Response {
    client.send(Request::new(line.0, line.1).body(content_type, body.into()))
}

/// A protobuf field that holds a string or a message.
fn field(number: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &payload.to_vec(), &mut bytes);
    bytes
}

#[test]
fn deep_nesting_is_refused_in_every_format() {
    let client = LODGER.tenant("deep").client();
    let indented: String = (0..1500).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    for (format, body) in [
        ("json", "[".repeat(3_000_000)),
        ("json", r#"{"a":"#.repeat(500_000)),
        ("yaml", "- ".repeat(1_000_000)),
        ("yaml", indented),
    ] {
        assert_refused(send(&client, ("POST", SECRETS), &format!("application/{format}"), body), 400, "max depth");
    }
    assert_refused(send(&client, ("POST", SECRETS), "application/yaml", "[".repeat(3_000_000)), 400, "exceeded");
    // `not` within `not`, in spec.versions[0].schema.openAPIV3Schema.
    let nested = [28; 3000].into_iter().chain([1, 4, 7, 2]).fold(Vec::new(), |inner, number| field(number, &inner));
    let body = lodger::schema::protobuf::envelope("apiextensions.k8s.io/v1", "CustomResourceDefinition", &nested);
    assert_refused(send(&client, ("POST", DEFINITIONS), PROTOBUF, body), 400, "max depth");
}

#[test]
fn a_small_body_cannot_become_a_huge_value() {
    let client = LODGER.tenant("swollen").client();
    let level = |at: usize| format!("a{}: &a{} [{}]\n", at + 1, at + 1, format!("*a{at},").repeat(9));
    let laughs = format!("a0: &a0 lol\n{}", (0..30).map(level).collect::<String>());
    assert_refused(send(&client, ("POST", PODS), "application/yaml", laughs), 400, "excessive aliasing");
    for item in ["{},", "null,", r#"{"":0},"#] {
        let body = format!(r#"{{"spec":{{"containers":[{}{{}}]}}}}"#, item.repeat(3_000_000 / item.len()));
        assert_refused(send(&client, ("POST", PODS), "application/json", body), 400, "too many values");
    }
    let body = format!("spec:\n containers:\n{}", " -\n".repeat(1_000_000));
    assert_refused(send(&client, ("POST", PODS), "application/yaml", body), 400, "too many values");
    let body = lodger::schema::protobuf::envelope("v1", "Pod", &field(2, &field(2, b"").repeat(1_500_000)));
    assert_refused(send(&client, ("POST", PODS), PROTOBUF, body), 400, "too many values");
    // As many as a body may hold, each of which gains its defaults.
    let body = json!({"metadata": {"name": "a"}, "spec": {"containers": vec![json!({}); 30_000]}});
    assert_refused(client.post(PODS, &body), 422, "Required value");
}

#[test]
fn a_patch_cannot_blow_an_object_up() {
    let client = LODGER.tenant("patched").client();
    let pod = |env: Vec<Value>| {
        let spec = json!({"containers": [{"name": "a", "image": "a", "env": env}]});
        json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "a"}, "template": {"spec": spec}})
    };
    let variables = |prefix: &str, count| (0..count).map(|at| json!({"name": format!("{prefix}{at}")})).collect();
    client.post("/api/v1/namespaces/default/podtemplates", &pod(variables("A", 5_000))).ok();
    let patch = |sort: &str, patch: Value| {
        let line = ("PATCH", "/api/v1/namespaces/default/podtemplates/a?fieldManager=test");
        send(&client, line, &format!("application/{sort}"), patch.to_string())
    };
    let doubling = (0..100).map(|at| json!({"op": "copy", "from": "/template", "path": format!("/template/{at}")}));
    assert_refused(patch("json-patch+json", doubling.collect()), 422, "the patch copies");
    let many = vec![json!({"op": "test", "path": "/kind", "value": "PodTemplate"}); 10_001];
    assert_refused(patch("json-patch+json", many.into()), 413, "maximum operations");
    for sort in ["strategic-merge-patch+json", "apply-patch+yaml"] {
        assert_refused(patch(sort, pod(variables("B", 25_000))), 413, "the limit is 1572864");
    }
}

#[test]
fn huge_selectors_and_headers_are_refused() {
    let user = LODGER.tenant("wordy");
    for query in [format!("labelSelector={}a", "a,".repeat(20_000)), format!("fieldSelector={}", "a=,".repeat(15_000))]
    {
        assert_refused(user.client().get(&format!("{SECRETS}?{query}")), 400, "more than 2048 terms");
    }
    let long_line = format!("GET {SECRETS}?labelSelector={}", "a".repeat(70_000));
    assert_contains(&Raw::request(&user, &long_line, "").read(), &["414"]);
    for headers in [format!("a: {}\r\n", "a".repeat(140_000)), "a: b\r\n".repeat(1000)] {
        assert_contains(&Raw::request(&user, "GET /api", &headers).read(), &["431"]);
    }
    assert_eq!(user.client().send(Request::get("/api").header("a", &"a".repeat(140_000))).code, 431);
    assert_eq!(user.client().send(Request::get("/api").header("a", &"a".repeat(60_000))).code, 200);
    assert_unharmed();
}

#[test]
fn a_refused_role_cannot_blow_its_refusal_up() {
    let rules = json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles"], "verbs": ["create"]}]);
    let client = LODGER.tenant("climbing").service_account("default", "climber", rules).client();
    let groups: Vec<_> = (0..20_000).map(|n| format!("g{n}")).collect();
    let rules = json!([{"apiGroups": groups, "resources": ["x".repeat(500_000)], "verbs": ["get"]}]);
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
    assert_refused(
        client.post(roles, &json!({"metadata": {"name": "all"}, "rules": rules})),
        403,
        "not currently held",
    );
}

#[test]
fn a_costly_rule_is_stopped() {
    let client = LODGER.tenant("costly").client();
    let define = |rule: &str, most: u32| {
        let list = json!({"type": "array", "maxItems": most, "items": {"type": "integer"}, "x-kubernetes-validations": [{"rule": rule}]});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"list": list}}});
        let spec = json!({
            "group": "test.dev", "scope": "Cluster", "names": {"plural": "kites", "kind": "Kite"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        client.post(DEFINITIONS, &json!({"metadata": {"name": "kites.test.dev"}, "spec": spec}))
    };
    assert_refused(define(&format!("{}true{}", "(".repeat(20_000), ")".repeat(20_000)), 1), 422, "compilation failed");
    define("self.all(a, self.all(b, a + b >= 0))", 1000).ok();
    let kite = json!({"apiVersion": "test.dev/v1", "kind": "Kite", "metadata": {"name": "a"}, "list": vec![1; 1000]});
    let refusal = eventually("it is served", || {
        Some(client.post("/apis/test.dev/v1/kites", &kite)).filter(|reply| reply.code != 404)
    });
    assert_refused(refusal, 422, "cost");
}

#[test]
fn a_slow_handshake_or_body_is_cut_off() {
    let mut socket = std::net::TcpStream::connect(LODGER.address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // The start of a TLS record of 512 bytes.
    socket.write_all(b"\x16\x03\x01\x02\x00\x01").unwrap();
    let mut slow =
        Raw::request(&LODGER.tenant("slow"), &format!("POST {SECRETS}?timeout=1s"), "content-length: 99\r\n");
    slow.write(b"{");
    assert_contains(&slow.read(), &["504 Gateway Timeout"]);
    assert_eq!(socket.read(&mut [0; 64]).unwrap(), 0);
    assert_unharmed();
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Sends the frames that each odd number gives, without end, until the server closes the connection.
fn flood(user: &Kubeconfig, frames: impl Fn(u32) -> Vec<u8>) {
    let mut raw = Raw::open(user, Protocol::Http2);
    raw.write(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".as_slice(), &frame(4, 0, 0, b"")].concat());
    let mut streams = (1..).step_by(2);
    let heard = raw.until_closed(|| Some(streams.by_ref().take(500).flat_map(&frames).collect()));
    assert!(heard.len() < 8 << 20, "it answered with {} bytes", heard.len());
    assert_unharmed();
}

#[test]
fn an_http2_flood_loses_its_connection() {
    // GET https://a/, in HPACK.
    const GET: &[u8] = b"\x82\x87\x84\x01\x01a";
    let user = LODGER.tenant("flooding");
    let stranger = user.with(Credential::Anonymous);
    flood(&user, |stream| [frame(1, 5, stream, GET), frame(3, 0, stream, &[0, 0, 0, 8])].concat());
    flood(&stranger, |_| frame(6, 0, 0, b"pingping"));
    flood(&stranger, |_| frame(4, 0, 0, b""));
    for rest in [b"\x00\x01a\x01b".repeat(200), Vec::new()] {
        flood(&stranger, |stream| if stream == 1 { frame(1, 1, 1, GET) } else { frame(9, 0, 1, &rest) });
    }
}
