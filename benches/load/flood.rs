//! One tenant floods Lodger, and another's GETs are timed. There is no peer: kube-apiserver has no tenants.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use lodger_harness::{Connection, Kubeconfig, Lodger, PATIENCE, Protocol, Request};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use crate::driver::{CONNECTIONS, IN_FLIGHT};
use crate::workloads::{CONFIG_MAPS, config_map};

const STORED: usize = 20_000;
const LISTS: usize = 12;
const TABLES: usize = 4;
/// The newest so many are kept open, and more are opened all the time.
const UNREAD_WATCHES: usize = 1000;
const UNREAD_LISTS: usize = 100;
const OPENING_PAUSE: Duration = Duration::from_millis(10);
const QUIET_INTERVAL: Duration = Duration::from_millis(10);
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// How each sort of the flood's requests has ended, and the bytes that it has read.
#[derive(Default)]
struct Outcomes {
    counts: BTreeMap<&'static str, BTreeMap<String, u64>>,
    bytes: usize,
}

type Shared = Arc<Mutex<Outcomes>>;

fn note(outcomes: &Shared, sort: &'static str, code: Option<u16>) {
    let outcome = code.map_or_else(|| "cut off".to_owned(), |code| code.to_string());
    *outcomes.lock().counts.entry(sort).or_default().entry(outcome).or_default() += 1;
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn create() -> Request {
    Request::new("POST", CONFIG_MAPS).json(&config_map(json!({"generateName": "flood-"})))
}

pub fn run(duration: Duration) -> Result<()> {
    let lodger = Lodger::start(env!("CARGO_BIN_EXE_lodger"), &[]);
    let [loud, quiet] = ["loud", "quiet"].map(|name| lodger.tenant(name));
    quiet.client().post(CONFIG_MAPS, &config_map(json!({"name": "wanted"}))).ok();
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
    let quiet = quiet.service_account("default", "driver", rules);
    block_on(fill(&loud))?;
    let (alone, before) = (block_on(time_gets(&quiet, duration / 4))?, lodger.peak_memory());

    let outcomes = Shared::default();
    let (beside, halfway) = std::thread::scope(|scope| {
        let flooding = scope.spawn(|| block_on(flood(&loud, &outcomes, duration)));
        let halfway = scope.spawn(|| {
            std::thread::sleep(duration / 2);
            lodger.peak_memory()
        });
        let beside = block_on(time_gets(&quiet, duration))?;
        flooding.join().map_err(|_| anyhow!("the flood panicked"))??;
        anyhow::Ok((beside, halfway.join().map_err(|_| anyhow!("the memory could not be read"))?))
    })?;

    println!("\nA quiet tenant's GET every {QUIET_INTERVAL:?}, while another floods for {duration:?}. None failed.\n");
    println!("| | GETs | Median | p99 | Slowest |\n|---|---|---|---|---|");
    for (title, times) in [("Alone", alone), ("Beside the flood", beside)] {
        let [median, p99, most] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
        println!("| {title} | {} | {median:.1?} | {p99:.1?} | {most:.1?} |", times.len());
    }
    let [before, halfway, end] = [before, halfway, lodger.peak_memory()].map(|bytes| bytes >> 20);
    println!("\nThe server's peak memory: {before} MiB before the flood, {halfway} MiB halfway, {end} MiB at its end.");
    let outcomes = outcomes.lock();
    println!("The flood read {} MiB. Its requests, by reply:", outcomes.bytes >> 20);
    outcomes.counts.iter().for_each(|(sort, counts)| println!("- {sort}: {counts:?}"));
    Ok(())
}

async fn fill(user: &Kubeconfig) -> Result<()> {
    let connection = Connection::open(user, Protocol::Http2).await?;
    let send = async |sender: usize| {
        for _ in (sender..STORED).step_by(IN_FLIGHT) {
            let response = connection.send(create()).await?;
            ensure!(response.is_success(), "{response:?}");
        }
        Ok(())
    };
    futures::future::try_join_all((0..IN_FLIGHT).map(send)).await.map(drop)
}

/// Sorted. Each GET is sent on time whether or not the last has been answered, so a stall counts for all that it holds up.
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
    let mut times = times.into_iter().collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times)
}

/// It heeds no `Retry-After`.
async fn flood(user: &Kubeconfig, outcomes: &Shared, duration: Duration) -> Result<()> {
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
    for (sort, kept, query) in [("unread watches", UNREAD_WATCHES, "?watch=true"), ("unread lists", UNREAD_LISTS, "")] {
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
            let Ok(frame) = frame else {
                note(&outcomes, sort, None);
                break;
            };
            outcomes.lock().bytes += frame.data_ref().map_or(0, Bytes::len);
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
