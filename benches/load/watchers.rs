//! Events to many watchers. A few objects are changed at once, and again when every watcher has heard of it all.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lodger_harness::{Connection, Kubeconfig, Protocol, Request};
use serde_json::json;
use tokio::sync::Notify;

use crate::bench::{Bench, Pair};
use crate::config_maps::{self, MERGE_PATCH, PAYLOAD};
use crate::driver::{block_on, patiently};
use crate::report::{self, PEER, Row, Target, Unit, count};
use crate::requests::accounts;
use crate::wire::{Part, Wire};

const NAMESPACE: &str = "watch";
const CHANGES_AT_ONCE: usize = 8;
const WATCHES_A_CONNECTION: usize = 50;

/// What the watchers have yet to get.
struct Audience {
    /// When the changes were sent.
    since: Cell<Instant>,
    awaited: Cell<usize>,
    has_all: Notify,
    delays: RefCell<Vec<Duration>>,
    bytes: Cell<usize>,
}

pub fn run(bench: &Bench, pair: &Pair) -> Result<()> {
    let (users, watchers) = (accounts(pair, NAMESPACE, CHANGES_AT_ONCE)?, bench.options.watchers);
    let [(own_rates, own_delays), (rates, delays)] = bench
        .alternate(|turn| {
            pair.await_rest();
            block_on(measure(&users[turn.side], watchers, turn.duration))
        })?
        .map(|samples| samples.into_iter().unzip());
    let row = Row::new(format!("Events to {} watchers", count(watchers)), Unit::PER_SECOND, own_rates);
    bench.report(row.against(PEER, rates).target(Target::Ratio(10.0)));
    let row = Row::new("From the write to the event, at p99", Unit::MILLISECONDS, own_delays);
    bench.report(row.against(PEER, delays).target(Target::Ratio(1.0)));
    Ok(())
}

/// Events a second, and the 99th percentile of their delay.
async fn measure(user: &Kubeconfig, watchers: usize, duration: Duration) -> Result<(f64, f64)> {
    let (writer, path) = (Connection::open(user, Protocol::Http2).await?, config_maps::path(NAMESPACE));
    let list = writer.send(Request::get(&path)).await?.ok();
    let revision = list["metadata"]["resourceVersion"].as_str().context("a list has no revision")?;
    let watch = Request::get(&format!("{path}?watch=true&resourceVersion={revision}"));
    let mut wires = Vec::new();
    for first in (0..watchers).step_by(WATCHES_A_CONNECTION) {
        wires.push(patiently(open(user, &watch, WATCHES_A_CONNECTION.min(watchers - first))).await?);
    }
    let (awaited, has_all, delays, bytes) = Default::default();
    let audience = Audience { since: Cell::new(Instant::now()), awaited, has_all, delays, bytes };
    let write = async {
        // The first ones warm up.
        audience.hear_changes(&writer, watchers).await?;
        audience.delays.take();
        audience.bytes.take();
        let start = Instant::now();
        while start.elapsed() < duration {
            audience.hear_changes(&writer, watchers).await?;
        }
        let (time, delays) = (start.elapsed(), audience.delays.take());
        ensure!(audience.bytes.get() >= delays.len() * PAYLOAD, "the events are too short to hold the objects");
        Ok((delays.len() as f64 / time.as_secs_f64(), report::p99(delays)))
    };
    tokio::select! {
        figures = write => figures,
        (ended, ..) = futures::future::select_all(wires.into_iter().map(|wire| Box::pin(audience.listen(wire)))) => ended,
    }
}

/// Waits until all are accepted, as the peer refuses some if a thousand come at once.
async fn open(user: &Kubeconfig, watch: &Request, mut watches: usize) -> Result<Wire> {
    let mut wire = Wire::open(user).await?;
    (0..watches).try_for_each(|_| wire.send(watch).map(drop))?;
    while watches > 0 {
        let take = |_, part: Part| {
            ensure!(part == Part::Head { is_success: true }, "a watch was refused");
            watches -= 1;
            Ok(())
        };
        wire.turn(take).await?;
    }
    Ok(wire)
}

impl Audience {
    async fn hear_changes(&self, writer: &Connection, watchers: usize) -> Result<()> {
        self.since.set(Instant::now());
        self.awaited.set(watchers * CHANGES_AT_ONCE);
        let change = async |object| {
            let patch = json!({"data": {"turn": uuid::Uuid::new_v4()}}).to_string();
            let request = Request::new("PATCH", &config_maps::stored(NAMESPACE, object)).body(MERGE_PATCH, patch);
            let response = writer.send(request).await?;
            ensure!(response.is_success(), "{response:?}");
            Ok(())
        };
        patiently(async {
            futures::future::try_join_all((0..CHANGES_AT_ONCE).map(change)).await?;
            self.has_all.notified().await;
            Ok(())
        })
        .await
    }

    /// It ends only with an error.
    async fn listen<T>(&self, mut wire: Wire) -> Result<T> {
        loop {
            let mut events = 0;
            let take = |_, part: Part| match part {
                Part::Data(data) => {
                    self.bytes.set(self.bytes.get() + data.len());
                    events += lines_in(data);
                    Ok(())
                }
                _ => bail!("a watch has ended"),
            };
            wire.turn(take).await?;
            self.delays.borrow_mut().extend(std::iter::repeat_n(self.since.get().elapsed(), events));
            self.awaited.set(self.awaited.get().checked_sub(events).context("there are more events than changes")?);
            if events > 0 && self.awaited.get() == 0 {
                self.has_all.notify_one();
            }
        }
    }
}

/// Sums of single bytes are what the compiler turns into vector instructions.
fn lines_in(data: &[u8]) -> usize {
    data.chunks(128).map(|chunk| usize::from(chunk.iter().map(|byte| u8::from(*byte == b'\n')).sum::<u8>())).sum()
}
