//! The informer against a host whose watches say nothing.

use std::convert::Infallible;

use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;

use super::*;

#[derive(Default)]
struct FakeHost {
    revision: u64,
    items: Vec<Value>,
    /// How long a watch lasts.
    watch_time: Duration,
    lists: usize,
}

struct Followed {
    host: Arc<Mutex<FakeHost>>,
    informer: Arc<Informer>,
    events: mpsc::UnboundedReceiver<InformerEvent>,
}

fn object(name: &str, revision: u64, data: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": revision.to_string()}, "data": data})
}

async fn follow(host: FakeHost) -> Followed {
    let host = Arc::new(Mutex::new(host));
    let served = host.clone();
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (query, mut host) = (request.uri().query().unwrap(), served.lock());
        host.lists += usize::from(query.contains("continue="));
        let list = json!({"metadata": {"resourceVersion": host.revision.to_string()}, "items": host.items});
        let (delay, text) = if query.contains("watch=") {
            (host.watch_time, String::new())
        } else {
            (Duration::ZERO, list.to_string())
        };
        let body = futures::stream::once(tokio::time::sleep(delay))
            .map(move |()| Ok::<_, Infallible>(Frame::data(bytes::Bytes::from(text.clone()))));
        std::future::ready(Ok::<_, Infallible>(http::Response::new(StreamBody::new(body))))
    });
    let client = HostClient::of(Ok(kube::Client::new(service, "default")), Arc::default());
    let (sender, events) = mpsc::unbounded_channel();
    let informer =
        Informer::new(WatchScope { api: Api::EVENTS, namespace: String::new(), selectors: Vec::new() }, sender);
    tokio::spawn(informer.clone().run(client));
    assert!(informer.is_current().await);
    Followed { host, informer, events }
}

impl Followed {
    fn restore(&self, revision: u64, items: &[Value]) {
        let mut host = self.host.lock();
        (host.revision, host.items) = (revision, items.to_vec());
    }

    fn sighted(&mut self) -> Vec<String> {
        let mut names = Vec::from_iter(std::iter::from_fn(|| Some(self.events.try_recv().ok()?.key.1)));
        names.sort();
        names
    }
}

/// If watches end this long after they should.
async fn lists_in_an_hour(lateness: Duration) -> usize {
    let followed = follow(FakeHost { revision: 7, watch_time: WATCH_TIME + lateness, ..FakeHost::default() }).await;
    tokio::time::sleep(Duration::from_secs(3600)).await;
    followed.host.lock().lists
}

#[tokio::test(start_paused = true)]
async fn a_watch_without_bookmarks_is_dead_only_if_it_does_not_end() {
    assert_eq!(lists_in_an_hour(Duration::from_secs(1)).await, 1);
    assert_eq!(lists_in_an_hour(Duration::from_secs(3600)).await, 24);
}

#[tokio::test(start_paused = true)]
async fn a_list_outranks_all_that_was_known_whatever_its_revision() {
    // The restored host may still be behind, or may have passed its old revision.
    for (revision, watch_time) in [(60, WATCH_TIME), (95, WATCH_TIME / 2), (500, WATCH_TIME / 2)] {
        let items = vec![object("kept", 10, ""), object("reused", 50, "lost"), object("reverted", 90, "lost")];
        let mut followed = follow(FakeHost { revision: 100, items, watch_time, lists: 0 }).await;
        followed.informer.note(&object("written", 101, "lost"));
        followed.informer.put(object("deleted", 102, ""), true, true);
        followed.informer.put(object("made-again", 103, ""), true, true);
        followed.sighted();

        let items =
            [object("deleted", 5, ""), object("kept", 10, ""), object("reused", 50, "new"), object("reverted", 20, "")];
        followed.restore(revision, &items);
        tokio::time::sleep(WATCH_TIME + CHECK_PAUSE * 2).await;
        assert_eq!(followed.sighted(), ["deleted", "reused", "reverted", "written"]);
        let held = ["deleted", "kept", "reused", "reverted", "written"].map(|name| followed.informer.get("", name));
        assert_eq!(Vec::from_iter(held.into_iter().flatten()), items);
        followed.informer.note(&object("made-again", revision + 1, ""));
        followed.informer.note(&object("reverted", 19, "a late reply"));
        assert_eq!(followed.sighted(), ["made-again"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_from_the_past_has_the_hosts_revision_checked() {
    let items = vec![object("a", 90, "lost")];
    let followed = follow(FakeHost { revision: 100, items, watch_time: WATCH_TIME, lists: 0 }).await;
    followed.informer.note(&object("a", 80, "a late reply"));
    tokio::time::sleep(CHECK_PAUSE * 2).await;
    assert_eq!(followed.host.lock().lists, 1);

    let written = object("a", 61, "new");
    followed.restore(61, std::slice::from_ref(&written));
    followed.informer.note(&written);
    tokio::time::sleep(CHECK_PAUSE).await;
    assert_eq!(followed.informer.get("", "a"), Some(written));
}
