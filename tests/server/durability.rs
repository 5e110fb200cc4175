//! `kill -9` and a full disk.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use lodger_harness::{Client, Lodger, Request, Run, Scratch, eventually, tools};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use crate::{SECRETS, assert_contains, named, revision, start};

/// Each Secret's name and revision.
type Secrets = BTreeMap<String, u64>;

fn stored(client: &Client) -> Secrets {
    let list = client.get(SECRETS).ok();
    let items = list["items"].as_array().unwrap().iter();
    items.map(|item| (item["metadata"]["name"].as_str().unwrap().to_owned(), revision(item))).collect()
}

fn incompressible(bytes: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), bytes)
}

/// Creates Secrets until one fails, and returns those that were acknowledged.
fn write_until_failure(client: &Client, bytes: usize, count: &AtomicUsize) -> Secrets {
    let secret = json!({"metadata": {"generateName": "s"}, "stringData": {"k": incompressible(bytes)}});
    let create = || client.try_send(Request::new("POST", SECRETS).json(&secret)).ok().filter(|reply| reply.code != 507);
    let acknowledged = std::iter::from_fn(create).map(|reply| {
        count.fetch_add(1, Ordering::Relaxed);
        let created = reply.ok();
        (created["metadata"]["name"].as_str().unwrap().to_owned(), revision(&created))
    });
    acknowledged.collect()
}

#[track_caller]
fn assert_kept(acknowledged: &Secrets, client: &Client) {
    let stored = stored(client);
    let lost: Vec<_> = acknowledged.iter().filter(|(name, revision)| stored.get(*name) != Some(revision)).collect();
    assert!(lost.is_empty(), "lost: {lost:?}");
}

#[test]
fn kills_under_load_lose_no_acknowledged_write_and_turn_no_revision_back() {
    let mut server = start();
    let mut tenants = [server.default_tenant(), server.tenant("other")].map(|tenant| (tenant, Secrets::new()));
    for round in 0..12 {
        let clients = tenants.each_ref().map(|(tenant, _)| tenant.client());
        let count = AtomicUsize::new(0);
        let written: Vec<_> = std::thread::scope(|scope| {
            let (clients, count) = (&clients, &count);
            let writers: Vec<_> =
                (0..8).map(|n| scope.spawn(move || write_until_failure(&clients[n % 2], 1 << n, count))).collect();
            eventually("writes flow", || count.load(Ordering::Relaxed) > 7 * round);
            server.kill();
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        server.restart();
        for (at, (tenant, acknowledged)) in tenants.iter_mut().enumerate() {
            let newest = acknowledged.values().max().copied();
            let own: Secrets = written.iter().skip(at).step_by(2).flat_map(Clone::clone).collect();
            assert!(own.values().all(|revision| Some(*revision) > newest), "a revision went back");
            acknowledged.extend(own);
            assert_kept(acknowledged, &tenant.client());
        }
    }
}

/// A server whose data folder is on a disk of 8 MiB, the disk's path, and what keeps it mounted.
fn start_on_small_disk() -> Option<(Lodger, String, impl Sized)> {
    if let Err(why) = Run::new("unshare", "--mount true").try_run() {
        tools::skip(&format!("it needs root, to mount a small disk: {why}"));
        return None;
    }
    // The mount lives in this process's own namespace, and so goes with it.
    let folder = Scratch::new("disk");
    let script = r#"mount -t tmpfs -o size=8m small "$0" && echo "/proc/$$/root$0" && read _"#;
    let mut holder = Run::new("unshare", "--mount sh -c").arg(script).arg(folder.path("")).spawn();
    let disk = holder.line();
    let mut server = start();
    server.terminate();
    fs::remove_file(format!("{}/reserve", server.data_dir())).unwrap();
    Run::new("mv", "").arg(server.data_dir()).arg(&disk).run();
    std::os::unix::fs::symlink(format!("{disk}/data"), server.data_dir()).unwrap();
    server.restart();
    Some((server, disk, (holder, folder)))
}

#[test]
fn deletions_and_a_start_work_on_a_full_disk_and_make_room() {
    let Some((mut server, disk, _mount)) = start_on_small_disk() else { return };
    let (tenant, hoarder, held) = (server.default_tenant(), server.tenant("hoarder"), format!("{SECRETS}/held"));
    tenant.client().post(SECRETS, &json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}})).ok();
    let fill = |client: &Client| write_until_failure(client, 50_000, &AtomicUsize::new(0)).len();
    assert!(fill(&hoarder.client()) > 30);
    server.kill();
    assert!(fs::write(format!("{disk}/ballast"), vec![1; 8 << 20]).is_err());
    server.restart();

    let client = tenant.client();
    assert_eq!(client.post(SECRETS, &named("new")).code, 507);
    client.delete(&held).ok();
    client.patch(&held, &json!({"metadata": {"finalizers": null}})).ok();
    assert_eq!(client.get(&held).code, 404);
    server.cli("tenant delete hoarder").run();
    eventually("deleting a tenant makes room", || client.post(SECRETS, &named("new")).is_success());
    assert!(fill(&client) > 20);
    client.delete(SECRETS).ok();
    eventually("deleting objects makes room", || client.post(SECRETS, &named("new")).is_success());
}

#[test]
fn a_full_disk_fails_writes_until_there_is_room() {
    let Some((mut server, disk, _mount)) = start_on_small_disk() else { return };
    let tenant = server.default_tenant();
    let ballast = format!("{disk}/ballast");
    fs::write(&ballast, vec![1; 5 << 20]).unwrap();

    let mut acknowledged = Secrets::new();
    let large = json!({"metadata": {"name": "large"}, "stringData": {"k": incompressible(700_000)}});
    for stop_cleanly in [false, true] {
        acknowledged.extend(write_until_failure(&tenant.client(), 50_000, &AtomicUsize::new(0)));
        let refusal = tenant.client().post(SECRETS, &large).json();
        assert_eq!(refusal["code"], 507);
        assert_contains(refusal["message"].as_str().unwrap(), &["storage is full"]);
        assert_kept(&acknowledged, &tenant.client());
        if stop_cleanly {
            assert!(server.terminate().success());
        }
        server.restart();
        assert_kept(&acknowledged, &tenant.client());
    }
    assert!(acknowledged.len() > 5);

    let client = tenant.client();
    write_until_failure(&client, 50_000, &AtomicUsize::new(0));
    assert_eq!(client.post(SECRETS, &large).code, 507);
    fs::remove_file(ballast).unwrap();
    let created = eventually("writes resume", || Some(client.post(SECRETS, &large)).filter(|reply| reply.code != 507));
    acknowledged.insert("large".into(), revision(&created.ok()));
    server.restart();
    assert_kept(&acknowledged, &tenant.client());
}
