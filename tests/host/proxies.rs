//! Long-lived streams through real proxies, in front of three replicas.

use std::io::Write;
use std::net::TcpStream;

use lodger_harness::{Proxy, ProxyKind, Run, Stream};
use serde_json::json;

use crate::site::Site;
use crate::world::{WEB, plain_pod, pod};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

/// Both proxies give the replicas turns, so of three tries one reaches the owner and two are passed on.
const TRIES: usize = 3;

#[test]
fn logs_exec_and_port_forward_pass_through_at_once() {
    let Some(site) = Site::shared() else { return };
    let _running = site.running.read();
    let tenant = site.world.tenant("streams");
    tenant.run(&[pod("web", json!({}), json!({"command": ["sh", "-c", format!("echo hi; {WEB}")]}))]);
    for proxy in site.proxies() {
        let api = tenant.through(proxy);
        let follow = |_| api.http1_client().stream("/api/v1/namespaces/default/pods/web/log?follow=true&tailLines=1");
        let mut logs: Vec<_> = (0..TRIES).map(follow).collect();
        let mut followed = api.kubectl("logs --follow --tail=1 web").spawn();
        let last = followed.line();
        assert!(logs.iter_mut().all(|log| log.line().unwrap() == last));
        for websockets in ["true", "false"] {
            let over = |run: Run| {
                run.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
                    .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets)
            };
            // Each line is awaited while its stream is open and silent, so a proxy that held it back would hang this.
            let mut shell = over(api.kubectl("exec -i web -- sh")).spawn();
            let word = format!("{}-{websockets}", proxy.kind.program());
            shell.write(format!("echo {word} | tee /proc/1/fd/1\n"));
            assert_eq!([shell.line(), followed.line()], [word.as_str(); 2]);
            assert!(logs.iter_mut().all(|log| log.line().unwrap() == word));
            shell.write("exit 7\n");
            assert_eq!(shell.wait().code, Some(7));

            let mut forward = over(api.kubectl("port-forward web :8080")).spawn();
            let line = forward.line_containing("Forwarding from 127.0.0.1");
            let mut socket = TcpStream::connect(line.split_whitespace().nth(2).unwrap()).unwrap();
            socket.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            assert!(std::io::read_to_string(socket).unwrap().ends_with("web\n"));
        }
    }
}

/// The proxy without the line that lifts its idle timeout of a minute.
fn impatient(kind: ProxyKind) -> Proxy {
    let line = if kind == ProxyKind::HaProxy { "timeout tunnel 1h" } else { "proxy_read_timeout 1h;" };
    Proxy::new(kind).unwrap().replace(line, "")
}

/// The name in the next event, and how many bookmarks came before it.
fn next_name(watch: &mut Stream) -> (String, usize) {
    let mut events = std::iter::repeat_with(|| watch.event()).enumerate();
    let (bookmarks, event) = events.find(|(_, event)| event["type"] != "BOOKMARK").unwrap();
    (event["object"]["metadata"]["name"].as_str().unwrap().to_owned(), bookmarks)
}

#[test]
fn bookmarks_outlive_a_default_idle_timeout_and_silence_outlives_it_with_our_files() {
    let Some(site) = Site::shared() else { return };
    let _running = site.running.read();
    let tenant = site.world.tenant("idle");
    tenant.run(&[plain_pod("web")]);
    let impatient = ProxyKind::BOTH.map(|kind| impatient(kind).start(&site.replicas()));
    // HTTP/2's pings would keep a connection busy.
    let watch = |proxies: [&Proxy; 2], bookmarks: bool| -> Vec<Stream> {
        let target = format!("{SECRETS}?watch=1&allowWatchBookmarks={bookmarks}");
        let apis = proxies.map(|proxy| tenant.through(proxy));
        apis.iter().flat_map(|api| [api; TRIES]).map(|api| api.http1_client().stream(&target)).collect()
    };
    let mut shells = site.proxies().map(|proxy| tenant.through(proxy).kubectl("exec -i web -- cat").spawn());
    let mut echo = || {
        for shell in &mut shells {
            shell.write("there?\n");
            assert_eq!(shell.line(), "there?");
        }
    };
    echo();
    let (silent, marked) = (watch(site.proxies(), false), watch(impatient.each_ref(), true));
    // These begin last, so once the proxies have cut them, all others have been idle for longer than the timeout.
    for mut doomed in watch(impatient.each_ref(), false) {
        let cut = doomed.try_line().unwrap_err();
        assert!(cut.is::<hyper::Error>(), "{cut:#}");
    }

    tenant.api.client().post(SECRETS, &json!({"metadata": {"name": "late"}})).ok();
    for mut watch in marked {
        let (name, bookmarks) = next_name(&mut watch);
        assert!(name == "late" && bookmarks >= 2, "{name} after {bookmarks} bookmarks");
    }
    for mut watch in silent {
        assert_eq!(next_name(&mut watch), ("late".to_owned(), 0));
    }
    echo();
}
