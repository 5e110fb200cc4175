//! The log in JSON, and traces.

use std::sync::atomic::Ordering::SeqCst;

use lodger_harness::{Lodger, Request, Scratch, eventually};
use serde_json::{Value, json};

use super::{CALLERS_SPAN, Collector, OBSERVED, attribute, new_trace};
use crate::{BINARY, SECRETS, TENANTS, named};

#[test]
fn a_request_has_one_id_in_its_reply_the_log_and_its_audit_event() {
    let client = OBSERVED.lodger.tenant("logged").client();
    let chosen = "a\"},\t{\\";
    for request in [Request::get(SECRETS), Request::get(SECRETS).header("audit-id", chosen)] {
        let id = client.send(request).header("audit-id").unwrap().to_owned();
        let [line] = <[Value; 1]>::try_from(OBSERVED.logged(&id)).unwrap();
        let told = ["level", "message", "tenant", "user", "client", "method", "path", "code"].map(|field| &line[field]);
        let expected = json!(["debug", "answered", "logged", "kubernetes-admin", "127.0.0.1", "GET", SECRETS, 200]);
        assert_eq!(json!(told), expected);
        line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_eq!(eventually("it is audited", || OBSERVED.audited(&id))["requestURI"], SECRETS);
    }
    assert_eq!(OBSERVED.logged(chosen).len(), 1);

    let revoke = json!({"spec": {"all": true}});
    let revoked = OBSERVED.lodger.admin().client().post(&format!("{TENANTS}/logged/revocation"), &revoke);
    assert_eq!(OBSERVED.logged(revoked.header("audit-id").unwrap())[0]["message"], "revoked credentials");
}

#[test]
fn a_sampled_traceparent_is_continued_down_to_the_commit_and_no_other_request_is_traced() {
    let client = OBSERVED.lodger.tenant("traced").client();
    let ((_, unsampled), (trace, sampled)) = (new_trace(false), new_trace(true));
    client.get(SECRETS).ok();
    for parent in [unsampled.as_str(), "00-01"] {
        client.send(Request::get(SECRETS).header("traceparent", parent)).ok();
    }
    let reply = client.send(Request::new("POST", SECRETS).json(&named("a")).header("traceparent", &sampled));
    let id = reply.header("audit-id").unwrap();
    let [request, commit] = ["create secrets", "commit"].map(|name| OBSERVED.collector.await_span(&trace, name));
    assert_eq!([&request["parentSpanId"], &commit["parentSpanId"]], [&json!(CALLERS_SPAN), &request["spanId"]]);
    let told = ["lodger.tenant", "lodger.request_id", "url.path", "http.response.status_code"];
    assert_eq!(told.map(|key| attribute(&request, key)), ["traced", id, SECRETS, "201"]);
    let time = |span: &Value, end: &str| span[format!("{end}TimeUnixNano")].as_str().unwrap().parse::<u64>().unwrap();
    assert!([time(&request, "start"), time(&commit, "start"), time(&commit, "end"), time(&request, "end")].is_sorted());
    assert_eq!(OBSERVED.logged(id)[0]["trace_id"], trace.as_str());
    assert_eq!(OBSERVED.collector.spans().iter().filter(|span| span.to_string().contains("\"traced\"")).count(), 1);
}

#[test]
fn spans_outlast_a_collectors_absence_and_the_last_are_sent_at_a_stop() {
    let (collector, folder) = (Collector::start(), Scratch::new("absent"));
    collector.code.store(503, SeqCst);
    let config = json!({"traces": {"endpoint": format!("{}/v1/traces", collector.url), "sampleRatio": 1}});
    let mut server = Lodger::start(BINARY, &["--config", &folder.write("lodger.yaml", config.to_string())]);
    let client = server.default_tenant().client();
    client.get(SECRETS).ok();
    eventually("the log says so", || server.log().contains("cannot send traces"));
    client.post(SECRETS, &named("meanwhile")).ok();
    collector.code.store(200, SeqCst);
    eventually("the log says so", || server.log().contains("takes traces again"));
    client.delete(&format!("{SECRETS}/meanwhile")).ok();
    assert!(server.terminate().success());
    let roots = collector.spans().into_iter().filter(|span| span["parentSpanId"] == "");
    let names: Vec<_> = roots.map(|span| span["name"].clone()).collect();
    assert_eq!(names, ["list secrets", "create secrets", "delete secrets"]);
    assert_eq!(server.log().matches("cannot send traces").count(), 1);
}
