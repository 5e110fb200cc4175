//! A host whose etcd is put back to an earlier state, so that its revisions go back.

use lodger_harness::{Cluster, Daemon, Level, Run, Scratch, eventually, free_port, tools};
use serde_json::json;

use crate::world::{Mode, least_rights, start};

const SERVICES: &str = "/api/v1/namespaces/default/services";

/// An API server that caches is started again, as it must be. Under one that does not, watches just fall silent.
fn copies_follow_the_tenant_again(has_watch_cache: bool) {
    // Only for its network, in which Lodger has an address to advertise.
    let Some(_) = Cluster::shared(Level::Node) else { return };
    let scratch = Scratch::new("restored");
    let [clients, peers] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let (data, backup) = (scratch.path("etcd"), scratch.path("backup"));
    let mut command = scratch.command(tools::path("etcd"));
    command.args(["--data-dir", &data, "--listen-peer-urls", &peers]);
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    let mut etcd = Daemon::start(command, scratch.path("etcd.log"));
    let flags = [format!("--etcd-servers-overrides=/services#{clients}"), format!("--watch-cache={has_watch_cache}")];
    let Some(host) = Cluster::start_with(Level::Api, "kube-apiserver", &[&flags[0], &flags[1]]) else { return };
    let lodger = start(&least_rights(&host, "tenants", Mode::Shared, &json!({})));
    let tenant = lodger.default_tenant();
    let create = |name: &str| {
        let service = json!({"metadata": {"name": name}, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}});
        eventually("it is created", || tenant.client().post(SERVICES, &service).is_success());
    };
    let set_port = |name: &str, port: u16| {
        let patch = json!({"spec": {"ports": [{"port": port}]}});
        eventually("it is changed", || tenant.client().patch(&format!("{SERVICES}/{name}"), &patch).is_success());
    };
    let await_copies = |expected: &[&str]| {
        let each = r"-o=jsonpath={range .items[*]}{.metadata.annotations.lodger\.dev/name}:{.spec.ports[0].port} {end}";
        eventually("the host has what the tenant has", || {
            let copies =
                host.admin().kubectl("get services -n tenants -l lodger.dev/tenant-uid").arg(each).try_run()?;
            let mut found = Vec::from_iter(copies.split_whitespace());
            found.sort_unstable();
            if found == expected { Ok(()) } else { Err(copies.clone()) }
        });
    };
    create("early");
    etcd.pause();
    Run::new("cp", "-a").arg(&data).arg(&backup).run();
    etcd.resume();
    (81..=110).for_each(|port| set_port("early", port));
    create("late");

    has_watch_cache.then(|| host.kill_api_server());
    etcd.kill();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&backup, &data).unwrap();
    etcd.restart();
    if has_watch_cache {
        host.restart_api_server();
    } else {
        create("after");
    }
    let after = if has_watch_cache { &[][..] } else { &["after:80"] };
    await_copies(&[after, &["early:110", "late:80"]].concat());

    // The watch works again, at revisions that it has seen before.
    host.admin().kubectl("delete services -n tenants -l lodger.dev/tenant-uid").run();
    await_copies(&[after, &["early:110", "late:80"]].concat());
}

#[test]
fn with_a_restart_of_the_api_server() {
    copies_follow_the_tenant_again(true);
}

#[test]
fn under_watches_that_stay_open() {
    copies_follow_the_tenant_again(false);
}
