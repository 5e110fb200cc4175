//! Small definitions under the names of real ones, and a controller for their Certificates.

use std::sync::Once;

use lodger_harness::{Client, Cluster, Request};
use serde_json::{Value, json};

use crate::world::object;

const FINALIZER: &str = "operator.test/revoke";
/// While a Certificate on the host has this annotation, the controller does not let it go.
pub const BUSY: &str = "busy";

/// With this common name, a Certificate's Secret gets no labels, and is written only if it is not there.
pub const KEEPS_ITS_KEY: &str = "keeps-its-key";

pub fn definition(name: &str, kind: &str, spec: Value) -> Value {
    let (plural, group) = name.split_once('.').unwrap();
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut schema = json!({"type": "object", "properties": {"spec": open, "status": open}});
    schema["properties"]["spec"]["properties"] = spec;
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
    });
    let names = json!({"plural": plural, "kind": kind, "shortNames": [&plural[..3]]});
    let rest = json!({
        "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, rest)
}

pub fn install(host: &'static Cluster) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let texts = json!({"type": "array", "items": {"type": "string"}});
        let name = json!({"type": "string", "maxLength": 70, "description": "Where the key goes."});
        let certificate = json!({"secretName": name, "dnsNames": texts, "usages": texts});
        for definition in [
            definition("certificates.cert-manager.io", "Certificate", certificate),
            definition("issuers.cert-manager.io", "Issuer", json!({})),
            definition("httproutes.gateway.networking.k8s.io", "HTTPRoute", json!({"hostnames": texts})),
        ] {
            host.admin().kubectl("apply -f -").stdin(definition.to_string()).run();
        }
        std::thread::spawn(|| run(&host.admin().client()));
    });
}

fn run(client: &Client) {
    while let Ok(mut events) = client.try_stream(Request::get("/apis/cert-manager.io/v1/certificates?watch=true")) {
        while let Ok(Some(line)) = events.try_line() {
            let event: Value = serde_json::from_str(&line).unwrap_or_default();
            if event["type"] == "ADDED" || event["type"] == "MODIFIED" {
                issue(client, &event["object"]);
            }
        }
    }
}

/// The certificate is its names, and the key is that of its issuer's Secret. A write that fails has crossed with
/// another, whose event follows.
fn issue(client: &Client, certificate: &Value) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (metadata, spec) = (&certificate["metadata"], &certificate["spec"]);
    let (namespace, name, secret_name) =
        (text(&metadata["namespace"]), text(&metadata["name"]), text(&spec["secretName"]));
    let own = format!("/apis/cert-manager.io/v1/namespaces/{namespace}");
    let (path, core) = (format!("{own}/certificates/{name}"), format!("/api/v1/namespaces/{namespace}"));
    if !metadata["deletionTimestamp"].is_null() {
        if metadata["annotations"][BUSY].is_null() {
            client.patch(&path, &json!({"metadata": {"finalizers": null}}));
        }
        return;
    }
    if !client.patch(&path, &json!({"metadata": {"finalizers": [FINALIZER]}})).is_success() {
        return;
    }
    let issuer = client.get(&format!("{own}/issuers/{}", text(&spec["issuerRef"]["name"]))).json();
    let authority = client.get(&format!("{core}/secrets/{}", text(&issuer["spec"]["ca"]["secretName"]))).json();
    let about = json!({
        "apiVersion": "cert-manager.io/v1", "kind": "Certificate", "namespace": namespace, "name": name, "uid": metadata["uid"],
    });
    let mut secret = json!({
        // As some operators do.
        "metadata": {"name": secret_name, "labels": metadata["labels"], "annotations": {"operator.test/from": name}},
        "type": "kubernetes.io/tls", "stringData": {"tls.crt": spec["dnsNames"].to_string()},
        "data": {"tls.key": text(&authority["data"]["key"])},
    });
    if spec["commonName"] == "owns-its-secret" {
        secret["metadata"]["ownerReferences"] = json!([about]);
    }
    let keeps_its_key = spec["commonName"] == KEEPS_ITS_KEY;
    if keeps_its_key {
        secret["metadata"]["labels"].take();
    }
    if !client.post(&format!("{core}/secrets"), &secret).is_success() && !keeps_its_key {
        client.patch(&format!("{core}/secrets/{secret_name}"), &secret);
    }
    let message = format!("Wrote {secret_name}");
    let event = json!({"metadata": {"name": name}, "involvedObject": about, "reason": "Issued", "message": message});
    client.post(&format!("{core}/events"), &event);
    let ready =
        json!({"type": "Ready", "status": "True", "message": message, "observedGeneration": metadata["generation"]});
    client.patch(&format!("{path}/status"), &json!({"status": {"conditions": [ready]}}));
}
