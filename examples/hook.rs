//! A hook with two jobs: it refuses tenants' pods whose images have no fixed tag, and has the host pull all images
//! through a mirror. `hook.yaml` is the config that goes with it.
//!
//! ```sh
//! cargo run --example hook -- 127.0.0.1:9443 mirror.example.com
//! ```

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Each image of a pod, with its place as a JSON pointer.
fn images(pod: &Value) -> impl Iterator<Item = (String, &str)> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| {
        let containers = pod["spec"][list].as_array().into_iter().flatten().enumerate();
        containers
            .filter_map(move |(at, container)| Some((format!("/spec/{list}/{at}/image"), container["image"].as_str()?)))
    })
}

fn require_tags(request: &Value) -> Value {
    let floats =
        |image: &str| image.ends_with(":latest") || image.rsplit('/').next().is_some_and(|last| !last.contains(':'));
    let tenant = request["userInfo"]["extra"]["lodger.dev/tenant"][0].as_str().unwrap_or_default();
    match images(&request["object"]).find(|(_, image)| floats(image)) {
        Some((_, image)) => {
            json!({"allowed": false, "status": {"code": 403, "message": format!("{tenant} must give {image} a fixed tag")}})
        }
        None => json!({"allowed": true}),
    }
}

/// An update shows the images that it has rewritten before, and those are left alone.
fn use_mirror(request: &Value, mirror: &str) -> Value {
    let prefix = format!("{mirror}/");
    let direct = images(&request["object"]).filter(|(_, image)| !image.starts_with(&prefix));
    let patch: Value =
        direct.map(|(path, image)| json!({"op": "replace", "path": path, "value": prefix.clone() + image})).collect();
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
}

async fn answer(call: http::Request<Incoming>, mirror: String) -> anyhow::Result<http::Response<String>> {
    let (head, body) = call.into_parts();
    let review: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let request = &review["request"];
    let mut response = if head.uri.path() == "/mirror" { use_mirror(request, &mirror) } else { require_tags(request) };
    response["uid"] = request["uid"].clone();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(http::Response::new(review.to_string()))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (address, mirror) = arguments.next().zip(arguments.next()).context("usage: hook IP:PORT MIRROR")?;
    let listener = TcpListener::bind(address).await?;
    loop {
        let ((stream, _), mirror) = (listener.accept().await?, mirror.clone());
        let service = service_fn(move |call| answer(call, mirror.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
