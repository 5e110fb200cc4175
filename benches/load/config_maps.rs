//! The object that most workloads use: a ConfigMap with 1 KiB of data.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use lodger_harness::{Kubeconfig, Request, eventually};
use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::driver::{Load, Template};

pub const PAYLOAD: usize = 1024;
pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

pub fn path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

/// The path of one that [`store`] has made.
pub fn stored(namespace: &str, number: usize) -> String {
    format!("{}/stored-{}", path(namespace), Template::digits(number))
}

pub fn with(metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"payload": "x".repeat(PAYLOAD)}})
}

/// Text that hardly compresses, and is the same for the same seed.
pub fn noise(seed: u64, length: usize) -> String {
    let mut bytes = vec![0; length / 4 * 3];
    StdRng::seed_from_u64(seed).fill(&mut bytes[..]);
    BASE64_STANDARD.encode(bytes)
}

/// One whose name is a prefix and a number.
pub fn template(prefix: &str) -> Result<Template> {
    Template::new(with(json!({"name": format!("{prefix}-{}", Template::NUMBER)})).to_string())
}

pub fn creates(namespace: &str, prefix: &str) -> Result<Load<'static>> {
    let (path, body) = (path(namespace), template(prefix)?);
    Ok(Load::new(PAYLOAD, move |_, number| Request::new("POST", &path).body(JSON, body.with(number))))
}

/// Each sender keeps changing one of those that [`store`] has made.
pub fn updates(namespace: &str) -> Result<Load<'_>> {
    let patch = Template::new(json!({"data": {"turn": Template::NUMBER}}).to_string())?;
    Ok(Load::new(PAYLOAD, move |sender, number| {
        Request::new("PATCH", &stored(namespace, sender)).body(MERGE_PATCH, patch.with(number))
    }))
}

pub fn store(user: &Kubeconfig, namespace: &str, count: usize) -> Result<()> {
    creates(namespace, "stored")?.send(user, count).map(drop)
}

/// Makes a namespace, and a service account whose Role there allows what the workloads do.
pub fn account(administrator: &Kubeconfig, namespace: &str) -> Kubeconfig {
    administrator.client().post("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).ok();
    let rule = json!({
        "apiGroups": ["", "apps", "bench.test"], "resources": ["configmaps", "deployments", "widgets"],
        "verbs": ["get", "list", "watch", "create", "patch"],
    });
    let user = administrator.service_account(namespace, "driver", json!([rule]));
    eventually("the role takes effect", || user.client().get(&path(namespace)).is_success());
    user
}

/// As [`template`], in protobuf.
pub fn protobuf_template(prefix: &str) -> Result<Template> {
    #[derive(Message)]
    struct Envelope {
        #[prost(message, required, tag = 1)]
        type_meta: TypeMeta,
        #[prost(message, required, tag = 2)]
        raw: ConfigMap,
    }
    #[derive(Message)]
    struct TypeMeta {
        #[prost(string, tag = 1)]
        api_version: String,
        #[prost(string, tag = 2)]
        kind: String,
    }
    #[derive(Message)]
    struct ConfigMap {
        #[prost(message, required, tag = 1)]
        metadata: ObjectMeta,
        #[prost(btree_map = "string, string", tag = 2)]
        data: BTreeMap<String, String>,
    }
    /// Go writes these fields even when they are empty.
    #[derive(Message)]
    struct ObjectMeta {
        #[prost(string, tag = 1)]
        name: String,
        #[prost(string, required, tag = 2)]
        generate_name: String,
        #[prost(string, required, tag = 3)]
        namespace: String,
        #[prost(string, required, tag = 4)]
        self_link: String,
        #[prost(string, required, tag = 5)]
        uid: String,
        #[prost(string, required, tag = 6)]
        resource_version: String,
        #[prost(int64, required, tag = 7)]
        generation: i64,
        #[prost(message, required, tag = 8)]
        creation_timestamp: (),
    }
    let metadata = ObjectMeta { name: format!("{prefix}-{}", Template::NUMBER), ..ObjectMeta::default() };
    let envelope = Envelope {
        type_meta: TypeMeta { api_version: "v1".into(), kind: "ConfigMap".into() },
        raw: ConfigMap { metadata, data: [("payload".into(), "x".repeat(PAYLOAD))].into() },
    };
    Template::new([b"k8s\0", &envelope.encode_to_vec()[..]].concat())
}
