//! `lodger tenant list` and `lodger top`.

use lodger_harness::{Kubeconfig, Run, Scratch, eventually, tools};
use serde_json::json;

use super::{OBSERVED, cells};
use crate::{BINARY, SECRETS, named, refused};

fn cli(account: &Kubeconfig, arguments: &str) -> Run {
    Run::new(BINARY, arguments).arg("--kubeconfig").arg(account.path())
}

/// An account, with tenants that it owns.
fn owner<const N: usize>(name: &str, tenants: [&str; N]) -> (Kubeconfig, [Kubeconfig; N]) {
    let spec = json!({"owner": format!("account:{name}")});
    let tenants = tenants.map(|tenant| OBSERVED.lodger.tenant_with(tenant, spec.clone()));
    (OBSERVED.lodger.kubeconfig(&format!("account kubeconfig {name}")), tenants)
}

#[test]
fn an_account_is_shown_what_its_own_tenants_use_and_no_others() {
    let (account, [_, full]) = owner("counted", ["empty", "full"]);
    let client = full.client();
    client.post(SECRETS, &json!({"metadata": {"name": "a"}, "stringData": {"a": "a".repeat(75 << 10)}})).ok();
    let pod = json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    client.post("/api/v1/namespaces/default/pods", &pod).ok();
    eventually("the pod has its Event", || client.get("/api/v1/events").ok()["items"][0].is_object());
    let table = eventually("recent requests make a rate", || {
        client.get(SECRETS).ok();
        Some(cli(&account, "tenant list").run()).filter(|table| !table.ends_with(" 0.0\n"))
    });
    let rows = cells(&table);
    let last_four = |row: usize| rows[row].last_chunk::<4>().unwrap();
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), ["NAME", "empty", "full"]);
    assert_eq!([last_four(0), last_four(1)], [&["OBJECTS", "BYTES", "PODS", "REQ/S"], &["0", "0", "0", "0.0"]]);
    let [objects, bytes, pods, rate] = *last_four(2);
    assert!((objects, pods) == ("3", "1") && rate.parse::<f64>().unwrap() > 0.0, "{table}");
    assert!((100.0..105.0).contains(&bytes.strip_suffix("Ki").unwrap().parse::<f64>().unwrap()), "{table}");
    assert!(cells(&cli(&account, "tenant list full").run())[1].contains(&bytes));

    for (order, expected) in [("bytes", ["NAME", "full", "empty"]), ("name", ["NAME", "empty", "full"])] {
        let top = cli(&account, &format!("top --sort-by {order}")).run();
        assert_eq!(cells(&top).iter().map(|row| row[0]).collect::<Vec<_>>(), expected);
    }
    assert_eq!(cli(&account, "top --sort-by pods -o json").json()["items"][0]["pods"], 1);
    assert_eq!(account.client().get("/usage?name=default").code, 403);
    assert_eq!(full.client().get("/usage").code, 404);
    let nobody = OBSERVED.lodger.kubeconfig("account kubeconfig nobody --group none");
    refused(cli(&nobody, "top"), &["cannot list", "tenants"]);
    let all = OBSERVED.lodger.cli("top --once").run();
    assert!(["default", "full"].iter().all(|name| cells(&all).iter().any(|row| row[0] == *name)), "{all}");
}

#[test]
fn top_follows_changes_in_a_terminal_and_fits_into_it() {
    if !tools::available(&["tmux"]) {
        return;
    }
    let ((account, [.., last]), folder) = (owner("watching", ["top-a", "top-b", "top-c"]), Scratch::new("top"));
    let socket = folder.path("tmux");
    let tmux = |arguments: &str| Run::new("tmux", &format!("-S '{socket}' {arguments}"));
    // With -D the server stays a child of this process, and ends with it.
    let _server = tmux("-f /dev/null -D").spawn();
    let top = format!("'{BINARY}' top --interval 1 --sort-by objects --kubeconfig '{}'", account.path());
    eventually("tmux listens", || tmux(&format!("-N new-session -d -x 100 -y 6 {top}")).try_run());
    let await_names = |expected: [&str; 4]| {
        eventually("top shows them", || {
            let screen = tmux("capture-pane -p").run();
            let names: Vec<_> = screen.lines().filter_map(|line| line.split_whitespace().next()).collect();
            if names == expected { Ok(()) } else { Err(screen.clone()) }
        });
    };
    await_names(["Tenants:", "NAME", "top-a", "top-b"]);
    last.client().post(SECRETS, &named("a")).ok();
    await_names(["Tenants:", "NAME", "top-c", "top-a"]);
    tmux("send-keys C-c").run();
}
