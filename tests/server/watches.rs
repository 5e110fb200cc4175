//! Watches over real connections. Their deadlines are tested in the gateway, under a paused clock.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use lodger_harness::{Connection, Credential, Kubeconfig, Protocol, Request, Stream};
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::{SECRETS, SHARED, named, revision, start};

fn summary(watch: &mut Stream) -> (Value, u64) {
    let mut event = watch.event();
    (event["type"].take(), revision(&event["object"]))
}

#[test]
fn a_thousand_watches_share_one_connection() {
    let client = SHARED.tenant("thousand").client();
    let mut watches: Vec<_> = (0..1000).map(|_| client.stream(&format!("{SECRETS}?watch=true"))).collect();
    let created = revision(&client.post(SECRETS, &named("a")).ok());
    for watch in &mut watches {
        assert_eq!(summary(watch), (json!("ADDED"), created));
    }
}

#[test]
fn a_watch_resumes_across_a_restart_with_no_gap_or_repeat() {
    let mut server = start();
    let (tenant, a) = (server.default_tenant(), format!("{SECRETS}/a"));
    let client = tenant.client();
    let seen = revision(&client.post(SECRETS, &named("a")).ok());
    let modified = revision(&client.patch(&a, &json!({"stringData": {"k": "v"}})).ok());
    client.delete(&a).ok();
    server.restart();

    let client = tenant.client();
    let added = revision(&client.post(SECRETS, &named("b")).ok());
    let mut watch = client.stream(&format!("{SECRETS}?watch=true&resourceVersion={seen}"));
    assert_eq!(summary(&mut watch), (json!("MODIFIED"), modified));
    let (kind, deleted) = summary(&mut watch);
    assert!(kind == "DELETED" && modified < deleted && deleted < added);
    assert_eq!(summary(&mut watch), (json!("ADDED"), added));
    let live = revision(&client.post(SECRETS, &named("c")).ok());
    assert_eq!(summary(&mut watch), (json!("ADDED"), live));
}

#[test]
fn a_watcher_that_does_not_read_holds_up_no_writer_and_is_kept_no_queue() {
    const WRITES: usize = 44;
    let tenant = SHARED.tenant("stalled");
    let writer = tenant.client();
    let first = revision(&writer.post(SECRETS, &named("a")).ok());
    let from_first = format!("{SECRETS}?watch=true&resourceVersion={first}");
    let mut stalled = tenant.client().stream(&from_first);
    // Together well over the 32 MiB that a tenant's history holds.
    for n in 0..WRITES {
        let data = format!("{n:04}").repeat(300_000);
        assert_eq!(
            writer.put(&format!("{SECRETS}/a"), &json!({"metadata": {"name": "a"}, "data": {"k": data}})).code,
            200
        );
    }
    let mut events = Vec::new();
    // If the writes took more than a minute, the gateway has reset the stream by now.
    let was_reset = loop {
        match stalled.try_line() {
            Ok(Some(event)) => events.push(event),
            ended => break ended.is_err(),
        }
    };
    assert!(events.len() < WRITES / 4, "{} events were kept for it", events.len());
    if !was_reset {
        let last: Value = serde_json::from_str(events.last().unwrap()).unwrap();
        assert_eq!((&last["type"], &last["object"]["code"]), (&json!("ERROR"), &json!(410)));
    }

    assert_eq!(writer.stream(&from_first).event()["object"]["reason"], "Expired");
    assert_eq!(writer.get(&format!("{SECRETS}?resourceVersion={first}&resourceVersionMatch=Exact")).code, 410);
}

#[test]
fn an_idle_watcher_resumes_from_its_bookmarks_however_busy_other_kinds_are() {
    const MAPS: &str = "/api/v1/namespaces/default/configmaps";
    let client = SHARED.tenant("idle").client();
    let watch = |collection: &str, from: u64, seconds: u32| {
        let query = "watch=true&allowWatchBookmarks=true&fieldSelector=metadata.name%3Da";
        client.stream(&format!("{collection}?{query}&resourceVersion={from}&timeoutSeconds={seconds}"))
    };
    let listed = revision(&client.post(MAPS, &named("a")).ok());
    let mut latest = revision(&client.post(SECRETS, &named("a")).ok());
    // Together over the 32 MiB that a tenant's history holds.
    for n in 0..30 {
        let secret = json!({"metadata": {"name": "a"}, "data": {"k": format!("{n:04}").repeat(300_000)}});
        latest = revision(&client.put(&format!("{SECRETS}/a"), &secret).ok());
    }
    assert_eq!(watch(SECRETS, listed, 1).event()["object"]["reason"], "Expired");

    let (kind, bookmark) = summary(&mut watch(MAPS, listed, 1));
    assert!(kind == "BOOKMARK" && bookmark >= latest, "{kind} at {bookmark}, and the last write at {latest}");
    let changed = revision(&client.patch(&format!("{MAPS}/a"), &json!({"data": {"k": "v"}})).ok());
    assert_eq!(summary(&mut watch(MAPS, bookmark, 600)), (json!("MODIFIED"), changed));
}

#[tokio::test]
async fn a_browser_watches_over_a_websocket() {
    SHARED.tenant("browser");
    let tenant = Kubeconfig::parse(&SHARED.cli("tenant kubeconfig browser --token").run());
    let Credential::Token(token) = tenant.credential() else { panic!("no token") };
    let protocols =
        format!("base64url.bearer.authorization.k8s.io.{}, binary.k8s.io", BASE64_URL_SAFE_NO_PAD.encode(token));
    let request = Request::get(&format!("{SECRETS}?watch=true"))
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
        .header("sec-websocket-protocol", &protocols);
    let connection = Connection::open(&tenant.with(Credential::Anonymous), Protocol::Http1).await.unwrap();
    let response = connection.start(request).await.unwrap();
    assert_eq!(response.headers()["sec-websocket-protocol"], "binary.k8s.io");
    let upgraded = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await;

    for created in ["a", "b"].map(|name| tenant.client().post(SECRETS, &named(name)).ok()) {
        let event: Value = serde_json::from_slice(&socket.next().await.unwrap().unwrap().into_data()).unwrap();
        assert_eq!(event, json!({"type": "ADDED", "object": created}));
    }
    SHARED.cli("tenant delete browser").run();
    assert!(socket.next().await.unwrap().unwrap().is_close());
}
