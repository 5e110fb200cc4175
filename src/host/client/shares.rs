//! A tenant's share of the calls to the host, and how they are counted, against a server that answers only when it is
//! told to.

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::limits::{Limits, Shares, UsageAccount, paced};

/// The next request's connection and path.
async fn next_call(host: &TcpListener) -> (TcpStream, String) {
    let ((mut stream, _), mut head) = (host.accept().await.unwrap(), Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        assert!(stream.read_buf(&mut head).await.unwrap() > 0);
    }
    (stream, String::from_utf8(head).unwrap().split(' ').nth(1).unwrap().to_owned())
}

#[tokio::test]
async fn a_tenant_s_waiting_calls_hold_up_no_other_s() {
    let host = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = kube::Config::new(format!("http://{}", host.local_addr().unwrap()).parse().unwrap());
    let client = HostClient::of(Ok(connect(config).unwrap()), Arc::default());
    let shares = Shares::for_test(&Limits::deserialize(json!({"hostCalls": 2})).unwrap());
    let [loud, quiet] = [shares.account(), shares.account()];
    let call = |account: &Arc<UsageAccount>, path: &'static str| {
        let client = client.clone();
        tokio::spawn(paced(Some(account.clone()), async move { client.get(path).await }))
    };
    (0..20).for_each(|_| drop(call(&loud, "/loud")));
    let _held = [next_call(&host).await, next_call(&host).await];
    let answer = call(&quiet, "/quiet");
    let (mut stream, path) = next_call(&host).await;
    assert_eq!((path.as_str(), loud.usage(Default::default()).host_calls), ("/quiet", 2));
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").await.unwrap();
    assert_eq!(answer.await.unwrap().unwrap(), Some(json!({})));
}

#[tokio::test]
async fn a_call_carries_its_request_s_trace_and_counts_even_if_it_is_given_up() {
    use crate::telemetry::{Meters, MetricFamilies, RequestContext, Tracer, Traces};
    let [host, collector] =
        [TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap()];
    let url = |server: &TcpListener| format!("http://{}", server.local_addr().unwrap());
    let client = HostClient::of(Ok(connect(kube::Config::new(url(&host).parse().unwrap())).unwrap()), Arc::default());
    let settings = Traces { endpoint: Some(url(&collector)), sample_ratio: Some(1.0), ca_file: None };
    let tracer = Tracer::start(&settings, &Meters::new(&Default::default())).unwrap().unwrap();
    let context = tracer.begin(None, true).unwrap().context;
    let (trace, call) =
        (context.trace, RequestContext::new(&Default::default(), [127, 0, 0, 1].into(), Vec::new(), Some(context)));
    let await_text = async |server: &TcpListener, text: &str| {
        let ((mut stream, _), mut read) = (server.accept().await.unwrap(), Vec::new());
        while !String::from_utf8_lossy(&read).contains(text) {
            assert!(stream.read_buf(&mut read).await.unwrap() > 0);
        }
        stream
    };
    let header = format!("traceparent: 00-{trace:032x}-");
    let _unanswered = tokio::select! {
        answer = call.during(client.get("/")) => panic!("{answer:?}"),
        stream = await_text(&host, &header) => stream,
    };
    await_text(&collector, r#""name":"host GET""#).await;
    let mut report = MetricFamilies::default();
    client.0.calls.report(&mut report);
    assert!(report.into_text().contains(r#"lodger_host_calls_total{method="GET",result="unanswered"} 1.0"#));
}

#[tokio::test]
async fn calls_to_a_silent_host_fail_at_once_until_it_answers_again() {
    let host = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = kube::Config::new(format!("http://{}", host.local_addr().unwrap()).parse().unwrap());
    let client = HostClient::of(Ok(connect(config).unwrap()), Arc::default());
    let silence = async {
        let held = [next_call(&host).await, next_call(&host).await];
        tokio::time::pause();
        held
    };
    let (early, _, _held) = tokio::join!(client.get("/early"), client.ping(), silence);
    assert!(matches!(early, Err(HostError::Unknown(why)) if why == SILENT));
    assert!(matches!(client.get("/late").await, Err(HostError::Unavailable(_))));
    tokio::time::resume();
    let answer = async |expected: &str| {
        let (mut stream, path) = next_call(&host).await;
        assert_eq!(path, expected);
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}").await.unwrap();
    };
    tokio::join!(client.ping(), answer("/version")).0.unwrap();
    tokio::join!(client.get("/again"), answer("/again")).0.unwrap();
}
