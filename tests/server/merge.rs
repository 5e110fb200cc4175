//! `--merge`, on kubeconfigs as people keep them. kubectl reads the result.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use lodger_harness::{Run, Scratch};
use serde_json::json;

use crate::{SHARED, assert_contains, refused};

const MINE: &str = "# Mine.
apiVersion: v1
kind: Config
current-context: work # for now
clusters:
  - name: work
    cluster: {server: 'https://127.0.0.1:1', certificate-authority: ca.crt}

contexts:
  # The usual one.
  - name: work
    context: {cluster: work, user: work}
users:
  - name: work
    user: {token: '0123'}
";

fn merge(variable: &str, flags: &str) -> Run {
    SHARED.cli(&format!("tenant kubeconfig default --merge {flags}")).env("KUBECONFIG", variable)
}

fn kubectl(variable: &str, arguments: &str) -> Run {
    SHARED.admin().kubectl(arguments).env("KUBECONFIG", variable)
}

fn mode(path: &str) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn with_no_kubeconfig_one_is_made_at_home() {
    let home = Scratch::new("home");
    assert_contains(&merge("", "").env("HOME", home.path("")).run(), &["lodger-default", "current"]);
    let path = home.path(".kube/config");
    assert_eq!([mode(&path), mode(&home.path(".kube"))], [0o600, 0o700]);
    kubectl(&path, "get namespaces").run();
    assert_eq!(fs::read_dir(home.path(".kube")).unwrap().count(), 1);
}

#[test]
fn every_line_of_the_users_file_stays() {
    for text in [MINE.to_owned(), format!("\u{feff}{}", MINE.replace('\n', "\r\n"))] {
        let folder = Scratch::new("merge");
        let (real, link) = (folder.write("real", &text), folder.path("link"));
        symlink("real", &link).unwrap();
        merge(&link, "--user 'a: #b'").run();
        let after = fs::read_to_string(&real).unwrap();
        let mut lines = after.split_inclusive('\n');
        assert!(text.split_inclusive('\n').all(|line| lines.any(|kept| kept == line)), "{after}");
        assert!(mode(&real) == 0o600 && fs::read_link(&link).is_ok());
        assert_eq!(kubectl(&link, "config current-context").run(), "work\n");
        assert_contains(&kubectl(&link, "auth whoami --context 'a: #b@lodger-default'").run(), &["a: #b"]);
    }
}

#[test]
fn an_entry_is_renewed_in_the_file_that_has_it_and_a_strangers_is_never_replaced() {
    let folder = Scratch::new("merge");
    let (absent, mine, second) = (folder.path("absent"), folder.write("mine", MINE), folder.path("second"));
    merge(&format!("{absent}:{second}"), "").run();
    kubectl(&second, "config set-context lodger-default --namespace shop").run();
    let all = format!("{absent}::{mine}:{second}");
    merge(&all, "--token").run();
    let renewed = kubectl(&second, "config view --raw -o json").json();
    assert_eq!(renewed["contexts"][0]["context"]["namespace"], "shop");
    assert_eq!(renewed["users"][0]["user"].as_object().unwrap().keys().collect::<Vec<_>>(), ["token"]);
    refused(merge(&all, "--context work"), &["\"work\"", "--context"]);
    assert!(fs::read_to_string(&mine).unwrap() == MINE && !fs::exists(&absent).unwrap());
    merge(&all, "--context other").run();
    kubectl(&mine, "get namespaces --context other").run();
}

#[test]
fn a_file_that_cannot_be_edited_in_place_is_kept_and_a_broken_one_is_left_alone() {
    let folder = Scratch::new("merge");
    let flow = json!({"kind": "Config", "apiVersion": "v1", "users": [{"name": "work", "user": {"token": "0123"}}]})
        .to_string();
    let path = folder.write("flow", &flow);
    let told = merge(&path, "").run();
    assert_eq!(fs::read_to_string(told.split_whitespace().last().unwrap()).unwrap(), flow);
    assert_eq!(kubectl(&path, "config view --raw -o json").json()["users"][1]["user"]["token"], "0123");
    for (text, cause) in [
        ("users: [", "line"),
        ("kind: Pod", "not a kubeconfig"),
        ("a: 1\n---\nb: 1", "several"),
        ("users: []\nusers: []", "users"),
    ] {
        let path = folder.write("broken", text);
        refused(merge(&path, ""), &["nothing was changed", cause]);
        assert_eq!(fs::read_to_string(path).unwrap(), text);
    }
}
