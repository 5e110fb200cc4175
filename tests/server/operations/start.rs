//! Starting a server before its etcd or with settings that cannot work, and the command as a plugin of kubectl.

use lodger_harness::{Daemon, Etcd, Run, Scratch, free_port, tools};
use serde_json::Value;

use crate::{BINARY, SHARED, assert_contains, refused};

fn serve(folder: &Scratch, flags: &str) -> Run {
    Run::new(BINARY, &format!("serve --listen 127.0.0.1:0 {flags}")).current_dir(folder.path(""))
}

#[test]
fn it_waits_for_etcd_for_a_bounded_time_and_can_be_stopped_meanwhile() {
    let Some(mut etcd) = Etcd::start(1, &[]) else { return };
    etcd.members[0].kill();
    let folder = Scratch::new("waiting");
    let [mut stopped, mut patient] = ["stopped", "patient"].map(|name| {
        let mut command = folder.command(BINARY);
        command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir", &folder.path(name)]).args(etcd.flags());
        let mut server = Daemon::start(command, folder.path(&format!("{name}.log")));
        server.await_that("it says so", |own| own.log().contains("waiting up to 120 s for https://127.0.0.1:"));
        server
    });
    assert!(stopped.terminate().success());
    etcd.members[0].restart();
    folder.write("brief.yaml", "etcd: {waitSeconds: 1}");
    let error =
        serve(&folder, &format!("--config brief.yaml --etcd-endpoints http://127.0.0.1:{}", free_port())).fails();
    assert_contains(error.lines().last().unwrap(), &["cannot use etcd at", "refused", "after 1 s (etcd.waitSeconds)"]);
    patient.await_that("it starts", |own| own.log().contains("Lodger is listening"));
}

#[test]
fn a_setting_that_cannot_work_is_refused_with_its_cause() {
    let folder = Scratch::new("settings");
    let busy = format!("--metrics-listen {}", SHARED.address());
    for (flags, config, causes) in [
        (busy.as_str(), "", &["in use", "--metrics-listen"][..]),
        ("--trust-forwarded-for 10.0.0.0/33", "", &["10.0.0.0/33", "neither an IP nor a range"]),
        ("", "proxies: {protocol: [haproxy]}", &["key `proxies`", "\"haproxy\""]),
        ("--traces-endpoint 127.0.0.1:4318", "", &["traces.endpoint must be a URL"]),
        ("", "traces: {sampleRatio: 1}", &["traces.endpoint is not set"]),
        ("--traces-endpoint http://127.0.0.1:1", "traces: {sampleRatio: 10}", &["from 0 to 1"]),
        ("--traces-endpoint https://127.0.0.1:1", "traces: {caFile: lodger.yaml}", &["no certificate"]),
        ("--log-format xml", "", &["text, json"]),
    ] {
        folder.write("lodger.yaml", config);
        refused(serve(&folder, &format!("--config lodger.yaml {flags}")), causes);
    }
    let in_json: Value = serde_json::from_str(&serve(&folder, "--log-format json --config none").fails()).unwrap();
    assert_contains(in_json["message"].as_str().unwrap(), &["cannot read the config file"]);
    let config = folder.write("etc/lodger.yaml", "hostKubeconfig: in-cluster");
    let outside = Run::new(BINARY, "host check --config").arg(config).env("KUBERNETES_SERVICE_PORT", "none");
    refused(outside, &["`in-cluster` is for a pod"]);
}

#[test]
fn as_a_plugin_of_kubectl_it_works_and_calls_itself_so() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    let (folder, admin) = (Scratch::new("plugin"), SHARED.admin());
    std::os::unix::fs::symlink(BINARY, folder.path("kubectl-lodger")).unwrap();
    let plugin = |arguments: &str| {
        admin.kubectl(&format!("lodger {arguments}")).env("PATH", folder.path("")).current_dir(folder.path(""))
    };
    assert_contains(&plugin("tenant list default --kubeconfig").arg(admin.path()).run(), &["default", "Ready"]);
    for command in ["", " tenant", " tenant kubeconfig", " host", " top", " completions"] {
        let help = plugin(&format!("{command} --help")).run();
        assert_contains(&help, &[&format!("Usage: kubectl lodger{command} ")]);
        let examples = help.split_once("Examples:").unwrap().1.replace("kubectl lodger ", "PLUGIN ");
        assert!(
            examples.contains("PLUGIN") && !examples.contains(" lodger ") && !examples.contains("(lodger"),
            "{help}"
        );
    }
    refused(plugin("top"), &["start `kubectl lodger serve`"]);
}
