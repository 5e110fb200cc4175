//! What the test node lacks: a mutating webhook, and a metrics-server over its kubelet's real figures.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use lodger_harness::{Cluster, NODE_NAME, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::world::object;

/// Removes an object from the host when the test is over.
pub struct Registered(&'static Cluster, String);

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.admin().client().delete(&self.1);
    }
}

fn register(host: &'static Cluster, collection: &str, object: &Value) -> Registered {
    host.admin().client().post(collection, object).ok();
    Registered(host, format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap()))
}

/// Serves JSON over TLS on loopback until the process ends. Returns the port, and the certificate in base 64.
fn serve(answer: impl Fn(&http::Uri, Value) -> Value + Send + Sync + 'static) -> (u16, String) {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    let (tls, answer) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), Arc::new(answer));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let respond = move |request: http::Request<hyper::body::Incoming>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
            let reply = tokio::task::spawn_blocking(move || answer(&head.uri, body)).await?;
            anyhow::Ok(
                http::Response::builder()
                    .header("content-type", "application/json")
                    .body(Full::<bytes::Bytes>::from(reply.to_string()))?,
            )
        }
    };
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, service) = (tls.clone(), hyper::service::service_fn(respond.clone()));
                tokio::spawn(async move {
                    let stream = TokioIo::new(tls.accept(socket).await?);
                    anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
                });
            }
        });
    });
    (port, BASE64_STANDARD.encode(own.cert.pem()))
}

/// Applies a JSON patch to each pod that is created in one namespace of the host.
pub fn mutating_webhook(host: &'static Cluster, namespace: &str, patch: &Value) -> Registered {
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let (port, authority) = serve(move |_, review| {
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    });
    let webhook = json!({
        "name": "meddle.test.local", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": authority},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    });
    let configuration = object(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        namespace,
        json!({"webhooks": [webhook]}),
    );
    register(host, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", &configuration)
}

/// Each series of the kubelet's, such as `name{label="value"}`, with its first sample and its latest: a value, and a
/// time in milliseconds.
type Samples = BTreeMap<String, [(f64, f64); 2]>;

fn scrape(host: &Cluster, samples: &mut Samples) {
    let page = host.admin().client().get(&format!("/api/v1/nodes/{NODE_NAME}/proxy/metrics/resource"));
    for line in page.text().lines() {
        if let [series, value, time] = line.split(' ').collect::<Vec<_>>()[..]
            && let (Ok(value), Ok(time)) = (value.parse(), time.parse())
        {
            samples.entry(series.to_owned()).or_insert([(value, time); 2])[1] = (value, time);
        }
    }
}

fn usage(samples: &Samples, of: &str, labels: &str) -> Option<Value> {
    let [first, last] =
        samples.get(&format!("{of}_cpu_usage_seconds_total{labels}")).filter(|[first, last]| last.1 > first.1)?;
    let memory = samples.get(&format!("{of}_memory_working_set_bytes{labels}"))?[1].0;
    Some(
        json!({"cpu": format!("{:.0}n", (last.0 - first.0) / (last.1 - first.1) * 1e12), "memory": format!("{memory:.0}")}),
    )
}

pub fn metrics_server(host: &'static Cluster) -> Registered {
    let samples = Mutex::new(Samples::new());
    let (port, _) = serve(move |uri, _| {
        host.enter();
        let Some(path) = uri.path().strip_prefix("/apis/metrics.k8s.io/v1beta1/") else {
            return json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "metrics.k8s.io/v1beta1", "resources": []});
        };
        let mut samples = samples.lock();
        scrape(host, &mut samples);
        let sample = |listed: &Value| {
            let (metadata, now) = (&listed["metadata"], format!("{:.0}", jiff::Timestamp::now()));
            let mut sample = json!({"metadata": {"name": metadata["name"], "creationTimestamp": now}, "timestamp": now, "window": "10s"});
            let labels =
                format!(r#"{{container="main",namespace={},pod={}}}"#, metadata["namespace"], metadata["name"]);
            match path {
                "nodes" => sample["usage"] = usage(&samples, "node", "")?,
                _ => sample["containers"] = json!([{"name": "main", "usage": usage(&samples, "container", &labels)?}]),
            }
            Some(sample)
        };
        let listed = host.admin().client().get(&format!("/api/v1/{path}?{}", uri.query().unwrap_or_default())).ok();
        json!({"items": listed["items"].as_array().unwrap().iter().filter_map(sample).collect::<Value>()})
    });
    host.admin().kubectl("create service externalname metrics --external-name localhost").run();
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "metrics", "port": port},
    });
    let service = object("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.k8s.io", json!({"spec": spec}));
    let registered = register(host, "/apis/apiregistration.k8s.io/v1/apiservices", &service);
    eventually("the host serves metrics", || {
        host.admin().client().get("/apis/metrics.k8s.io/v1beta1/nodes").is_success()
    });
    registered
}
