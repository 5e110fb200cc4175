//! Commands and servers of different versions.

use lodger_harness::{Request, Run, Scratch};
use serde_json::json;

use super::{cells, plain_server};
use crate::{BINARY, SHARED, TENANTS, assert_contains, named, refused};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn a_server_turns_a_command_of_another_protocol_away_before_it_does_anything() {
    assert_eq!(SHARED.cli("version").run(), format!("Command: {VERSION}\nServer:  {VERSION}\n"));
    let client = SHARED.admin().client();
    for (protocol, cure) in [("2", "too new; upgrade the server"), ("0", "too old"), ("one", "a whole number")] {
        let speaking = |request: Request| client.send(request.header("lodger-protocol", protocol));
        let refusal = speaking(Request::new("POST", TENANTS).json(&named("from-elsewhen")));
        assert_eq!(refusal.code, 400);
        assert_contains(&refusal.text(), &[cure]);
        assert_eq!(speaking(Request::get("/version")).code, 200);
    }
    assert_eq!(client.get(&format!("{TENANTS}/from-elsewhen")).code, 404);
}

#[test]
fn a_command_does_what_it_can_with_an_older_server_and_names_both_versions_for_the_rest() {
    let url = plain_server(|head, _| match head.split(' ').nth(1).unwrap() {
        _ if !head.contains("lodger-protocol: 1\r\n") => (500, json!({})),
        "/version" => (200, json!({"gitVersion": "v1.34.3+lodger.0.0.1"})),
        TENANTS => (200, json!({"columnDefinitions": [{"name": "Name", "priority": 0}], "rows": [{"cells": ["old"]}]})),
        "/api" => (400, json!({"code": 400, "message": "the command is too new"})),
        _ => (404, json!({"code": 404, "message": "nothing is served there"})),
    });
    let folder = Scratch::new("older");
    let kubeconfig = json!({
        "current-context": "a", "clusters": [{"name": "a", "cluster": {"server": url}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
    });
    let kubeconfig = folder.write("kubeconfig", kubeconfig.to_string());
    let cli = |arguments| Run::new(BINARY, arguments).arg("--kubeconfig").arg(&kubeconfig);
    let versions = format!("this command is Lodger {VERSION} and the server is 0.0.1");
    let listed = cli("tenant list").output();
    assert_eq!((listed.code, &cells(&listed.stdout)[1]), (Some(0), &vec!["old", "-", "-", "-", "-"]));
    assert_contains(&listed.stderr, &["warning: usage is not shown", &versions]);
    refused(cli("top"), &["nothing is served there", &versions]);
    refused(cli("version"), &["too new", &versions]);
}
