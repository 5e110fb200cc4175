//! Three replicas on three members of etcd, under load, while any of the six is killed or paused.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use lodger_harness::{Client, Etcd, Kubeconfig, Protocol, Request, eventually};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::history::{Action, Operation, Version, check};
use crate::{CONFIG_MAPS, revision, start};

const TENANTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(20);

/// A winner rests, or on a slow machine the worker nearest to the owner would win every race.
const LONGEST_REST: Duration = Duration::from_secs(2);

struct Load {
    replicas: Vec<SocketAddr>,
    /// Orders all operations, and gives each write its value.
    clock: AtomicU64,
    over: AtomicBool,
}

/// Ends the load even if the test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, SeqCst);
    }
}

fn register(version: Version, revision: &Value) -> Value {
    json!({"metadata": {"name": "register", "resourceVersion": revision}, "data": {"version": version.to_string()}})
}

fn version(register: &Value) -> Version {
    register["data"]["version"].as_str().unwrap().parse().unwrap()
}

impl Load {
    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }

    /// Reads and writes through one replica. `written` gets the time at which its last acknowledged write began.
    fn work(&self, tenant: &Kubeconfig, written: &AtomicU64) -> Vec<Operation> {
        let (mut history, target) = (Vec::new(), format!("{CONFIG_MAPS}/register"));
        let mut rest = Duration::ZERO;
        while !self.over.load(SeqCst) {
            std::thread::sleep(PAUSE);
            let Ok(client) = Client::connect(tenant, Protocol::Http2) else { continue };
            while !self.over.load(SeqCst) {
                std::thread::sleep(PAUSE + std::mem::take(&mut rest).min(LONGEST_REST));
                let (began, start) = (self.tick(), Instant::now());
                let Ok(read) = client.try_send(Request::get(&target)) else { break };
                if read.code == 503 {
                    continue;
                }
                let read = read.ok();
                history.push(Operation { began, ended: self.tick(), action: Action::Read(version(&read)) });
                let (from, to) = (version(&read), self.tick());
                let put = Request::new("PUT", &target).json(&register(to, &read["metadata"]["resourceVersion"]));
                let action = match client.try_send(put) {
                    Ok(reply) if reply.code == 200 => {
                        written.store(to, SeqCst);
                        rest = start.elapsed() * rand::random_range(0..3);
                        Action::Wrote { from, to }
                    }
                    Ok(reply) if reply.code == 409 => Action::Conflict { from, to },
                    Ok(reply) if reply.code != 503 => panic!("{reply:?}"),
                    _ => Action::Unknown { from, to },
                };
                history.push(Operation { began: to, ended: self.tick(), action });
            }
        }
        history
    }
}

/// Watches until the register is deleted, resuming through any replica, and gives the versions that it saw.
fn watch(replicas: &[SocketAddr], tenant: &Kubeconfig, mut after: u64) -> Vec<Version> {
    let (mut seen, through) = (vec![0], replicas.iter().map(|replica| tenant.at(*replica)).collect::<Vec<_>>());
    for tenant in through.iter().cycle() {
        std::thread::sleep(PAUSE);
        let target = format!("{CONFIG_MAPS}?watch=1&fieldSelector=metadata.name%3Dregister&resourceVersion={after}");
        let client = Client::connect(tenant, Protocol::Http2);
        let stream = client.and_then(|client| client.try_stream(Request::get(&target)));
        let Some(mut stream) = stream.ok().filter(|stream| stream.code == 200) else { continue };
        while let Ok(Some(line)) = stream.try_line() {
            let event: Value = serde_json::from_str(&line).unwrap();
            match event["type"].as_str().unwrap() {
                "MODIFIED" => seen.push(version(&event["object"])),
                "DELETED" => return seen,
                _ => panic!("{event}"),
            }
            after = revision(&event["object"]);
        }
    }
    unreachable!("the replicas are tried for ever")
}

#[test]
fn kills_pauses_and_elections_leave_a_linearizable_history_and_no_gap_in_a_watch() {
    let Some(mut etcd) = Etcd::start(3, &[]) else { return };
    let mut replicas = start(&etcd, 3, &[]);
    let tenants: Vec<_> = (0..TENANTS).map(|n| replicas[n % 3].tenant(&format!("t{n}"))).collect();
    let created: Vec<_> =
        tenants.iter().map(|tenant| tenant.client().post(CONFIG_MAPS, &register(0, &Value::Null)).ok()).collect();
    let addresses = replicas.iter().map(|replica| replica.address()).collect();
    let load = &Load { replicas: addresses, clock: AtomicU64::new(1), over: AtomicBool::new(false) };
    let written = &[(); TENANTS].map(|()| [(); 3].map(|()| AtomicU64::new(0)));
    let await_writes = |but: Option<usize>| {
        let now = load.tick();
        eventually("each tenant is written to through each live replica", || {
            let mut all = written.iter().flat_map(|tenant| tenant.iter().enumerate());
            all.all(|(replica, last)| Some(replica) == but || last.load(SeqCst) > now)
        });
    };
    // Not scoped: if the test fails, nothing waits for them.
    let watchers: Vec<_> = std::iter::zip(tenants.clone(), &created)
        .map(|(tenant, created)| {
            let (replicas, after) = (load.replicas.clone(), revision(created));
            std::thread::spawn(move || watch(&replicas, &tenant, after))
        })
        .collect();
    let mut histories: Vec<Vec<Operation>> = std::thread::scope(|scope| {
        let ending = Ending(load);
        let workers = std::iter::zip(&tenants, written).map(|(tenant, written)| {
            let through = std::iter::zip(&load.replicas, written);
            through.map(|(replica, written)| scope.spawn(move || load.work(&tenant.at(*replica), written))).collect()
        });
        let workers: Vec<Vec<_>> = workers.collect();
        let mut rng = rand::rngs::StdRng::seed_from_u64(8);
        for round in 0..6 {
            await_writes(None);
            std::thread::sleep(Duration::from_millis(rng.random_range(0..200)));
            let (victim, pauses) = (round / 3, round % 2 == 1);
            if round % 3 == 2 {
                let leader = etcd.leader();
                let leader = &mut etcd.members[leader];
                if pauses {
                    leader.pause()
                } else {
                    leader.kill()
                }
                await_writes(None);
                if pauses { leader.resume() } else { leader.restart() }
            } else {
                let replica = &mut replicas[victim];
                if pauses {
                    replica.process().pause()
                } else {
                    replica.kill()
                }
                await_writes(Some(victim));
                if pauses { replica.process().resume() } else { replica.restart() }
            }
        }
        await_writes(None);
        drop(ending);
        workers.into_iter().map(|own| own.into_iter().flat_map(|worker| worker.join().unwrap()).collect()).collect()
    });
    for ((tenant, history), watcher) in tenants.iter().zip(&mut histories).zip(watchers) {
        let (client, target, began) = (tenant.client(), format!("{CONFIG_MAPS}/register"), load.tick());
        let last = eventually("the last read", || Some(client.get(&target)).filter(|read| read.code == 200)).ok();
        history.push(Operation { began, ended: load.tick(), action: Action::Read(version(&last)) });
        let versions = check(history).unwrap();
        eventually("the register is deleted", || client.delete(&target).code != 503);
        eventually("the watch sees that", || watcher.is_finished());
        assert_eq!(watcher.join().unwrap(), versions);

        // The planted fault: the last read comes from an owner that missed the last write.
        history.last_mut().unwrap().action = Action::Read(versions[versions.len() - 3]);
        assert!(check(history).is_err());
    }
}
