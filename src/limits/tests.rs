//! Tests of queueing, turns and seats that do not depend on timing.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Waker};

use futures::FutureExt;
use serde_json::{Value, json};

use super::account::fair_queue::SharedResource;
use super::cpu::PollMode;
use super::*;
use crate::store::Space;

const MILLISECOND: u64 = 1_000_000;

fn limits(written: Value) -> Result<Limits, serde_json::Error> {
    Limits::deserialize(written)
}

fn tenants<const N: usize>(written: Value, capacities: [u64; 3]) -> [Arc<UsageAccount>; N] {
    let meters = crate::telemetry::Meters::new(&Default::default());
    let shares = Shares::with_capacities(
        limits(written).unwrap().or(&Bounds::default()),
        capacities,
        meters,
        crate::memory::MemoryBudget::new(None).unwrap(),
    );
    std::array::from_fn(|_| shares.account())
}

fn is_granted(ticket: &mut Ticket) -> bool {
    ticket.poll_granted(&Context::from_waker(Waker::noop())).is_ready()
}

fn usage(account: &UsageAccount) -> Usage {
    account.usage(Space::default())
}

#[test]
fn the_table_in_the_docs_has_every_default() {
    let rows = include_str!("../../docs/reference/limits.md").lines().take_while(|line| !line.starts_with("## "));
    let cells = rows.filter_map(|row| row.strip_prefix("| `")?.split_once("` | "));
    let stated = cells.map(|(name, rest)| {
        let text = rest.split(" |").next().unwrap().replace(',', "");
        (name.to_owned(), json!(Size::deserialize(json!(text)).unwrap().get()))
    });
    assert_eq!(Value::Object(stated.collect()), json!(Bounds::default()));
    let (stores, tenants) = (HistoryLimit::default(), Bounds::default().history());
    assert_eq!((stores.events, stores.bytes), (tenants.events, tenants.bytes));
}

#[test]
fn each_field_falls_back_on_its_own() {
    let shares = Shares::for_test(&limits(json!({"watches": 5, "objects": 6, "storedBytes": "1.5Ki"})).unwrap());
    let bounds = shares.bounds(&limits(json!({"objects": 7, "replyBytes": 8, "watches": null})).unwrap());
    assert_eq!(bounds, Bounds { watches: 5, objects: 7, stored_bytes: 1536, reply_bytes: 8, ..Bounds::default() });
    for size in [json!(0), json!("-1Mi"), json!("100m"), json!("64MB"), json!(true)] {
        assert!(limits(json!({"storedBytes": size})).unwrap_err().to_string().contains("is not a size"), "{size}");
    }
    assert!(limits(json!({"objects": 0})).is_err() && limits(json!({"object": 1})).is_err());
}

#[test]
fn an_account_costs_a_few_words() {
    assert!(size_of::<UsageAccount>() <= 48 * size_of::<u64>(), "{}", size_of::<UsageAccount>());
}

#[test]
fn a_long_queue_wins_its_tenant_nothing() {
    let [loud, quiet] = tenants(json!({}), [1, 1, 1]);
    let take = |account: &Arc<UsageAccount>| Ticket::take(account.clone(), SharedResource::HostCall, 1);
    let mut tickets: Vec<_> = (0..50).map(|_| ('L', take(&loud))).chain((0..3).map(|_| ('q', take(&quiet)))).collect();
    let mut order = String::new();
    while let Some(at) = tickets.iter_mut().position(|(_, ticket)| is_granted(ticket)) {
        assert_eq!(usage(&loud).host_calls + usage(&quiet).host_calls, 1);
        order.push(tickets.remove(at).0);
    }
    assert!(order.len() == 53 && order.rfind('q') <= Some(6), "{order}");
}

#[test]
fn a_tenant_has_some_seats_whatever_others_hold_and_never_more_than_its_own() {
    let [loud, quiet] = tenants(json!({"requests": 8}), [8, 1, 1]);
    let take = |account: &Arc<UsageAccount>| Ticket::take(account.clone(), SharedResource::Seat, 1);
    let granted = |tickets: &mut [Ticket]| tickets.iter_mut().map(is_granted).filter(|is| *is).count();
    let [mut many, mut few] = [&loud, &quiet].map(|account| (0..20).map(|_| take(account)).collect::<Vec<_>>());
    assert_eq!((granted(&mut many), granted(&mut few)), (8, 4));
    many.clear();
    assert_eq!(granted(&mut few), 8);
    few.clear();
    assert_eq!(usage(&loud).seats + usage(&quiet).seats, 0);
}

#[test]
fn raising_a_limit_lets_waiters_in() {
    let [own] = tenants(json!({"hostCalls": 1}), [8, 1, 8]);
    let [_first, mut second] = [(); 2].map(|()| Ticket::take(own.clone(), SharedResource::HostCall, 1));
    assert!(!is_granted(&mut second));
    own.set_bounds(Bounds::default());
    assert!(is_granted(&mut second));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_by_its_size_and_is_refused_when_the_queue_is_full() {
    let [own] = tenants(json!({"requests": 4, "queuedRequests": 3}), [8, 1, 1]);
    let mut large = Box::pin(own.enqueue(1 << 20, false).unwrap().serve(200_000, std::future::pending::<()>));
    assert!((&mut large).now_or_never().is_none());
    assert_eq!((usage(&own).seats, usage(&own).queued), (4, 0));
    let writes: Vec<_> = std::iter::from_fn(|| own.enqueue(0, false).ok()).collect();
    let mut reads: Vec<_> = std::iter::from_fn(|| own.enqueue(0, true).ok()).collect();
    assert_eq!((writes.len(), reads.len()), (3, 3));
    let refusal = reads.pop().unwrap().serve(0, || async {}).await.unwrap_err();
    assert_eq!((refusal.code, refusal.details.as_ref().unwrap().retry_after_seconds), (429, Some(1)));
    drop(large);
    reads
        .pop()
        .unwrap()
        .serve(0, || async { give_up_seat() }.map(|()| usage(&own)))
        .await
        .map(|during| {
            assert_eq!((during.seats, during.queued), (0, 5));
        })
        .unwrap();
    drop((writes, reads));
    assert_eq!(usage(&own), Usage { requests_served: 2, requests_refused: 3, ..Usage::default() });
}

#[test]
fn only_a_busy_tenant_takes_turns_and_only_in_company_or_for_long_polls() {
    let [busy, quiet] = tenants(json!({}), [1, 1, 1]);
    let work = |from: u64| (from..from + 100).for_each(|now| busy.charge(MILLISECOND, now * MILLISECOND));
    work(0);
    assert_eq!(busy.poll_mode(100 * MILLISECOND), PollMode::Immediate);
    quiet.charge(5 * MILLISECOND, 100 * MILLISECOND);
    assert_eq!([&busy, &quiet].map(|own| own.poll_mode(101 * MILLISECOND)), [PollMode::Queued, PollMode::Immediate]);
    work(101);
    assert_eq!(busy.poll_mode(2200 * MILLISECOND), PollMode::Immediate);
    busy.charge(300 * MILLISECOND, 9000 * MILLISECOND);
    assert_eq!(busy.poll_mode(9001 * MILLISECOND), PollMode::Blocking);
}

/// Counts polls rather than time: how many polls of a busy tenant run between a quiet tenant's wakeup and its poll.
#[tokio::test]
async fn a_thousand_endless_tasks_of_one_tenant_do_not_stand_in_another_s_way() {
    let [busy, quiet] = tenants(json!({}), [1, 1, 1]);
    let polls = Arc::new(AtomicUsize::new(0));
    for _ in 0..1000 {
        let (polls, own) = (polls.clone(), busy.clone());
        tokio::spawn(paced(Some(busy.clone()), async move {
            loop {
                polls.fetch_add(1, SeqCst);
                // As if it took a second, which keeps it busy however fast this machine is.
                own.charge(1000 * MILLISECOND, own.shares.clock.now());
                own.flow(SharedResource::Processor).served.fetch_add(1000 * MILLISECOND, Relaxed);
                tokio::task::yield_now().await;
            }
        }));
    }
    while polls.load(SeqCst) < 3000 {
        tokio::task::yield_now().await;
    }
    let waited = tokio::spawn(paced(Some(quiet), async move {
        let before = polls.load(SeqCst);
        tokio::task::yield_now().await;
        polls.load(SeqCst) - before
    }));
    let waited = waited.await.unwrap();
    assert!(waited < 200, "{waited}");
}

#[tokio::test]
async fn work_begins_in_its_host_s_task_and_leaves_if_it_asks_to_or_its_tenant_takes_turns() {
    let [own] = tenants(json!({}), [1, 1, 1]);
    let runs_in_place = async |is_brief: bool| {
        let (tell, told) = tokio::sync::oneshot::channel();
        let begin = async move {
            spawn_inline(async move {
                if !is_brief {
                    own_task().await;
                }
                tell.send(tokio::task::id()).unwrap();
            });
            tokio::task::id()
        };
        tokio::spawn(paced(Some(own.clone()), begin)).await.unwrap() == told.await.unwrap()
    };
    assert_eq!([runs_in_place(true).await, runs_in_place(false).await], [true, false]);
    own.charge(1000 * MILLISECOND, own.shares.clock.now());
    assert!(!runs_in_place(true).await);
}

#[tokio::test]
async fn a_panic_gives_its_turn_and_its_host_call_back() {
    let [own] = tenants(json!({}), [1, 1, 1]);
    for _ in 0..2 {
        let task = tokio::spawn(paced(Some(own.clone()), async {
            let _call = host_turn().await.unwrap();
            expect_long_work().await;
            panic!("on purpose");
        }));
        assert!(task.await.unwrap_err().is_panic());
    }
    assert_eq!(usage(&own), Usage::default());
}

#[test]
fn a_report_counts_who_holds_and_who_waits() {
    let [one, other] = tenants(json!({}), [1, 1, 2]);
    let _tickets = [&one, &one, &one, &other, &other].map(|own| Ticket::take(own.clone(), SharedResource::HostCall, 1));
    let mut report = crate::telemetry::MetricFamilies::default();
    one.shares.report(&mut report);
    let text = report.into_text();
    for (name, level) in [("capacity", 2), ("held", 2), ("waiting", 3)] {
        assert!(text.contains(&format!("lodger_fair_queue_{name}{{queue=\"host-calls\"}} {level}.0\n")), "{text}");
    }
}
