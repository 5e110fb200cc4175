//! A data folder that has been harmed is reported, and never replaced.

use std::fs;

use lodger_harness::{Run, Scratch};
use serde_json::json;

use crate::{BINARY, SECRETS, assert_contains, named, refused, start};

const MARK: &str = "the-last-write";

fn spoil_last_write(log: &str) {
    let mut bytes = fs::read(log).unwrap();
    while let Some(at) = bytes.windows(MARK.len()).position(|window| window == MARK.as_bytes()) {
        bytes[at] ^= 1;
    }
    fs::write(log, bytes).unwrap();
}

#[test]
fn harm_is_reported_after_a_clean_stop_and_after_a_kill() {
    for stop_cleanly in [true, false] {
        let mut server = start();
        server.default_tenant().client().post(SECRETS, &named(MARK)).ok();
        if stop_cleanly {
            server.terminate();
        }
        server.kill();
        for (harm, expected) in [
            ("truncate -s 20000 log.redb", "damaged"),
            ("truncate -s 100 log.redb", "damaged"),
            ("truncate -s 0 log.redb", "damaged"),
            ("yes | head -c 100000 > log.redb", "damaged"),
            ("rm log.redb", "log.redb is missing"),
            ("rm format", "`format` is missing"),
            ("rm format log.redb", "are missing"),
            ("echo one > format", "no format version"),
            ("echo 999 > format", "use a newer Lodger"),
        ] {
            let copy = Scratch::new("damage");
            Run::new("cp", "-a").arg(server.data_dir()).arg(copy.path("data")).run();
            Run::new("sh", "-c").arg(harm).current_dir(copy.path("data")).run();
            // Twice, as a supervisor would: the first try must not make the folder look sound.
            for _ in 0..2 {
                let serve = Run::new(BINARY, "serve --listen 127.0.0.1:0 --data-dir").arg(copy.path("data"));
                refused(serve, &[&copy.path("data"), expected]);
            }
        }
    }
}

#[test]
fn a_damaged_record_is_reported_to_its_tenant_and_the_others_are_served() {
    let mut server = start();
    let (harmed, sound) = (server.tenant("harmed"), server.default_tenant());
    harmed.client().post(SECRETS, &named(MARK)).ok();
    server.terminate();
    spoil_last_write(&format!("{}/log.redb", server.data_dir()));
    server.restart();
    sound.client().post(SECRETS, &named("a")).ok();
    assert_contains(&harmed.client().get(SECRETS).json()["message"].to_string(), &["damaged"]);
    server.cli("tenant delete harmed").run();
}

#[test]
fn an_older_log_is_served_only_once_the_loss_is_accepted() {
    let mut server = start();
    let (tenant, log) = (server.default_tenant(), format!("{}/log.redb", server.data_dir()));
    server.terminate();
    let backup = fs::read(&log).unwrap();
    server.restart();
    tenant.client().post(SECRETS, &named("a")).ok();
    server.kill();

    fs::write(&log, backup).unwrap();
    refused(server.cli("serve --listen 127.0.0.1:0"), &["acknowledged commits", "remove the file `acknowledged`"]);
    fs::remove_file(format!("{}/acknowledged", server.data_dir())).unwrap();
    server.restart();
    assert_eq!(tenant.client().get(SECRETS).ok()["items"], json!([]));
}
