//! One abuse at a time, each on a new server with a memory budget, beside a neighbour whose work is timed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::{try_join, try_join_all};
use lodger_harness::{Etcd, Kubeconfig, Request};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, timeout};

use crate::abuse::{Abuse, Abuser, Arsenal};
use crate::bench::Bench;
use crate::budgeted::Budgeted;
use crate::driver::for_each;
use crate::neighbour::{self, Neighbour};
use crate::report::{Row, Target, Unit};

const ABUSES: [Abuse; 8] = [
    Abuse::WideSchemas,
    Abuse::Patterns,
    Abuse::Openapi,
    Abuse::Replicas,
    Abuse::Services,
    Abuse::Rewrites,
    Abuse::Webhooks,
    Abuse::Clones,
];
/// An abuse goes on beyond its time to finish its first round, up to so many times as long.
const OVERTIME: u32 = 12;
/// One round of [`Abuse::Rewrites`] writes more than this.
const ETCD_QUOTA: &str = "--quota-backend-bytes=134217728";

/// What is reported for all abuses together.
#[derive(Default)]
struct Totals {
    /// Of the servers with the embedded log. A replica first waits for its old lease to end.
    restarts: Vec<f64>,
    tokens_accepted: usize,
    tokens_tried: usize,
}

pub fn run(bench: &Bench) -> Result<()> {
    let (chosen, mut totals) = (&bench.options.abuses, Totals::default());
    for abuse in if chosen.is_empty() { &ABUSES[..] } else { chosen } {
        bench.attempt(abuse.title(), || withstand(bench, *abuse, &mut totals));
    }
    if totals.tokens_tried > 0 {
        let title = format!("Writes with the token of a tenant just deleted, of {} tried", totals.tokens_tried);
        let row = Row::new(title, Unit::Cost(" accepted"), vec![totals.tokens_accepted as f64]);
        bench.report(row.target(Target::Under(1.0)));
    }
    if let Some(slowest) = totals.restarts.into_iter().reduce(f64::max) {
        let row = Row::new("The slowest restart after an abuse", Unit::SECONDS, vec![slowest]);
        bench.report(row.target(Target::Under(3.0)));
    }
    Ok(())
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn withstand(bench: &Bench, abuse: Abuse, totals: &mut Totals) -> Result<()> {
    let etcd = (abuse == Abuse::Rewrites).then(|| Etcd::start(1, &[ETCD_QUOTA]).context("etcd cannot run here"));
    let etcd = etcd.transpose()?;
    let mut server = Budgeted::start(bench, &etcd.as_ref().map(Etcd::flags).unwrap_or_default());
    let (admin, arsenal) = (server.lodger.admin(), Arsenal::new(bench, Duration::ZERO)?);
    let title = format!("{}{}", abuse.title(), if etcd.is_some() { " on etcd" } else { "" });
    // The neighbour has a thread of its own, so that the abusers' work in the driver does not delay it.
    let (loud, quiet, time) = (runtime()?, runtime()?, bench.options.abuse_time);
    let neighbour = quiet.block_on(Neighbour::settle(&admin))?;
    let abusers = server.explain(loud.block_on(prepare(&admin, abuse, &arsenal)))?;

    let (is_over, before) = (AtomicBool::new(false), arsenal.replies());
    let goes_on = || !is_over.load(Ordering::Relaxed);
    let measured = std::thread::scope(|scope| {
        let measuring =
            scope.spawn(|| quiet.block_on(try_join(neighbour.time(&goes_on), neighbour.try_deleted_tokens(&goes_on))));
        let abused = loud.block_on(try_join_all(abusers.iter().map(|abuser| keep_abusing(abuser, abuse, time))));
        is_over.store(true, Ordering::Relaxed);
        abused.and(measuring.join().map_err(|_| anyhow!("the neighbour panicked"))?.context("the neighbour failed"))
    });
    let replies = arsenal.replies();
    eprintln!("The replies to {title}: {replies:?}");
    let (figures, [accepted, tried]) = server.explain(measured)?;
    let was_served = ["200", "201"].iter().any(|code| replies.get(*code) > before.get(*code));
    ensure!(was_served, "none of the hostile requests was served");
    (totals.tokens_accepted, totals.tokens_tried) = (totals.tokens_accepted + accepted, totals.tokens_tried + tried);
    for (work, figure) in neighbour::WORK.into_iter().zip(figures) {
        let row = Row::new(format!("A neighbour's {work} at p99, beside {title}"), Unit::MILLISECONDS, vec![figure]);
        bench.report(row.target(Target::Under(100.0)));
    }

    let restart = server.restart()?;
    totals.restarts.extend(etcd.is_none().then_some(restart.as_secs_f64()));
    server.explain(loud.block_on(reload(&abusers, time)))?;
    server.explain(quiet.block_on(neighbour.come_back()))?;
    server.explain(loud.block_on(try_join_all(abusers.into_iter().map(Abuser::delete))))?;
    bench.report(server.peak_row(format!("Peak memory with {title} and a restart, under {}", server.cap()))?);
    Ok(())
}

async fn prepare<'a>(admin: &Kubeconfig, abuse: Abuse, arsenal: &'a Arsenal) -> Result<Vec<Abuser<'a>>> {
    for_each(if abuse == Abuse::Webhooks { 4 } else { 1 }, 1, async |number| {
        let abuser = Abuser::enter(admin, &format!("hostile{number}"), arsenal).await?;
        abuse.prepare(&abuser).await.map(|()| abuser)
    })
    .await
}

async fn keep_abusing(abuser: &Abuser<'_>, abuse: Abuse, time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    match timeout(time * OVERTIME, abuse.round(abuser)).await {
        Ok(outcome) => outcome?,
        Err(_) => eprintln!("The first round of {} was cut short.", abuse.title()),
    }
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        timeout(left, abuse.round(abuser)).await.unwrap_or(Ok(()))?;
    }
    Ok(())
}

/// Has the restarted server load the hostile tenants, and gives their controllers time to do harm.
async fn reload(abusers: &[Abuser<'_>], time: Duration) -> Result<()> {
    for abuser in abusers {
        abuser.link.disconnect().await;
        abuser.send(Request::get("/openapi/v2")).await?;
    }
    tokio::time::sleep(time).await;
    Ok(())
}
