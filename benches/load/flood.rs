//! One tenant floods Lodger, and another's GETs are timed. There is no peer: kube-apiserver has no tenants.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use lodger_harness::{Connection, Kubeconfig, PATIENCE, Protocol, Request};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use crate::bench::Bench;
use crate::config_maps;
use crate::driver::{CONNECTIONS, IN_FLIGHT, block_on};
use crate::report::{self, MEBIBYTE, Row, Target, Unit};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const LISTS: usize = 12;
const TABLES: usize = 4;
/// The newest so many are kept open, and more are opened all the time.
const UNREAD_WATCHES: usize = 1000;
const UNREAD_LISTS: usize = 100;
const OPENING_PAUSE: Duration = Duration::from_millis(10);
const QUIET_INTERVAL: Duration = Duration::from_millis(10);
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// How often each sort of the flood's requests has ended in each way.
type Shared = Arc<Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>>;

fn note(outcomes: &Shared, sort: &'static str, code: Option<u16>) {
    let outcome = code.map_or_else(|| "cut off".to_owned(), |code| code.to_string());
    *outcomes.lock().entry(sort).or_default().entry(outcome).or_default() += 1;
}

fn create() -> Request {
    Request::new("POST", CONFIG_MAPS).json(&config_maps::with(json!({"generateName": "flood-"})))
}

pub fn run(bench: &Bench) -> Result<()> {
    let lodger = bench.lodger(&[]);
    let [loud, quiet] = ["loud", "quiet"].map(|name| lodger.tenant(name));
    quiet.client().post(CONFIG_MAPS, &config_maps::with(json!({"name": "wanted"}))).ok();
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
    let quiet = quiet.service_account("default", "driver", rules);
    config_maps::store(&loud, "default", bench.options.objects / 5)?;
    let (outcomes, duration) = (Shared::default(), bench.options.duration * u32::try_from(bench.options.rounds)?);
    let p99 = |duration| block_on(time_gets(&quiet, duration)).map(report::p99);
    let alone = p99(bench.options.duration)?;
    // Unread replies soon have large lists refused, so those first get a time of their own.
    for (title, leaves_unread, served) in [
        (
            "A quiet tenant's GET at p99, beside a flood of lists and creates",
            false,
            &[("creates", "201"), ("lists", "200")][..],
        ),
        ("The same, with unread watches and lists too", true, &[("unread watches", "200")]),
    ] {
        let beside = std::thread::scope(|scope| {
            let flooding = scope.spawn(|| block_on(flood(&loud, &outcomes, duration, leaves_unread)));
            let beside = p99(duration);
            flooding.join().map_err(|_| anyhow!("the flood panicked"))?.and(beside)
        })?;
        for (sort, code) in served {
            let was_served = outcomes.lock().get(sort).is_some_and(|counts| counts.contains_key(*code));
            ensure!(was_served, "none of its {sort} was served; let it run for longer");
        }
        let row = Row::new(title, Unit::MILLISECONDS, vec![beside]);
        bench.report(row.against("alone", vec![alone]).target(Target::Under(25.0)));
    }
    let peak = lodger.peak_memory() as f64 / MEBIBYTE;
    bench.report(Row::new("The server's peak memory in that flood", Unit::Cost(" MiB"), vec![peak]));
    eprintln!("The flood's requests, by reply: {:?}", outcomes.lock());
    Ok(())
}

/// Each GET is sent on time whether or not the last has been answered, so a stall counts for all that it holds up.
async fn time_gets(user: &Kubeconfig, duration: Duration) -> Result<Vec<Duration>> {
    let (connection, mut gets) = (Connection::open(user, Protocol::Http2).await?, JoinSet::new());
    let (mut ticks, end) = (tokio::time::interval(QUIET_INTERVAL), Instant::now() + duration);
    while gets.is_empty() || Instant::now() < end {
        ticks.tick().await;
        let (connection, start) = (connection.clone(), Instant::now());
        gets.spawn(async move {
            let response = connection.send(Request::get(&format!("{CONFIG_MAPS}/wanted"))).await?;
            ensure!(response.code == 200, "the quiet tenant got {response:?}");
            Ok(start.elapsed())
        });
    }
    let times = tokio::time::timeout(PATIENCE, gets.join_all()).await.context("a GET got no answer")?;
    times.into_iter().collect()
}

/// It heeds no `Retry-After`.
async fn flood(user: &Kubeconfig, outcomes: &Shared, duration: Duration, leaves_unread: bool) -> Result<()> {
    let connections = (0..CONNECTIONS).map(|_| Connection::open(user, Protocol::Http2));
    let (connections, mut senders) = (futures::future::try_join_all(connections).await?, JoinSet::new());
    for (sort, count, request) in [
        ("creates", IN_FLIGHT, create()),
        ("lists", LISTS, Request::get(CONFIG_MAPS)),
        ("lists as tables", TABLES, Request::get(CONFIG_MAPS).header("accept", TABLE)),
    ] {
        for connection in connections.iter().cycle().take(count) {
            senders.spawn(keep_reading(connection.clone(), request.clone(), sort, outcomes.clone()));
        }
    }
    let unread = [("unread watches", UNREAD_WATCHES, "?watch=true"), ("unread lists", UNREAD_LISTS, "")];
    for (sort, kept, query) in unread.into_iter().filter(|_| leaves_unread) {
        senders.spawn(never_read(user.clone(), query, kept, sort, outcomes.clone()));
    }
    match tokio::time::timeout(duration, senders.join_next()).await {
        Ok(Some(ended)) => ended?.context("the flood stopped early"),
        _ => Ok(()),
    }
}

async fn keep_reading(connection: Connection, request: Request, sort: &'static str, outcomes: Shared) -> Result<()> {
    loop {
        let (head, mut body) = connection.start(request.clone()).await?.into_parts();
        note(&outcomes, sort, Some(head.status.as_u16()));
        while let Some(frame) = body.frame().await {
            if frame.is_err() {
                note(&outcomes, sort, None);
                break;
            }
        }
    }
}

async fn never_read(user: Kubeconfig, query: &str, kept: usize, sort: &'static str, outcomes: Shared) -> Result<()> {
    let mut builder = h2::client::Builder::new();
    let handshake = builder
        .initial_connection_window_size(1 << 30)
        .handshake::<_, Bytes>(Connection::tls(&user, Protocol::Http2).await?);
    let ((mut sender, connection), mut open) = (handshake.await?, VecDeque::new());
    tokio::spawn(connection);
    loop {
        let mut replies = Vec::new();
        for _ in 0..kept / 100 {
            sender = sender.ready().await?;
            let request = http::Request::get(format!("https://lodger{CONFIG_MAPS}{query}")).body(())?;
            replies.push(sender.send_request(request, true)?.0);
        }
        for reply in futures::future::try_join_all(replies).await? {
            note(&outcomes, sort, Some(reply.status().as_u16()));
            open.extend(reply.status().is_success().then_some(reply));
        }
        open.drain(..open.len().saturating_sub(kept));
        tokio::time::sleep(OPENING_PAUSE).await;
    }
}
