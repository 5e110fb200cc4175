//! Turns a step into a request, and a response into a reply.

use anyhow::{Context, Result};
use http::HeaderMap;
use lodger_harness::{Client, Request, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

/// What a URL cannot hold. The rest is left to the case.
const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'#').add(b'`').add(b'{').add(b'}');

/// What is compared.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// The method and the path.
    pub request: (String, String),
    /// 0 if none came.
    pub code: u16,
    pub content_type: String,
    pub warnings: Vec<String>,
    pub body: Value,
}

impl Reply {
    pub fn head(code: u16, headers: &HeaderMap) -> Self {
        let all =
            |name| headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        Self {
            code,
            content_type: all("content-type").collect(),
            warnings: all("warning").collect(),
            ..Self::default()
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    pub fn summary(&self) -> String {
        format!("{} {:.400}", self.code, self.body.get("message").unwrap_or(&self.body).to_string())
    }
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        let mut reply = Self::head(response.code, &response.headers);
        let parsed = if reply.content_type.contains("yaml") {
            serde_saphyr::from_slice(&response.body).ok()
        } else if reply.content_type.contains("protobuf") {
            // The envelope starts with a magic number, then the API version and kind, with their length first.
            let end = response.body.get(5).map_or(0, |length| 6 + usize::from(*length));
            response.body.get(..end).map(|envelope| json!(envelope.escape_ascii().to_string()))
        } else {
            let values = serde_json::Deserializer::from_slice(&response.body).into_iter();
            let values = values.collect::<Result<Vec<Value>, _>>().ok();
            values.map(|mut values| if values.len() == 1 { values.remove(0) } else { values.into() })
        };
        reply.body = parsed.unwrap_or_else(|| response.text().into());
        reply
    }
}

/// The media type that a case's short name stands for.
pub fn media_type(name: &str) -> &str {
    match name {
        "json" => "application/json",
        "yaml" => "application/yaml",
        "protobuf" => "application/vnd.kubernetes.protobuf",
        "merge" => "application/merge-patch+json",
        "strategic" => "application/strategic-merge-patch+json",
        "json-patch" => "application/json-patch+json",
        "apply" => "application/apply-patch+yaml",
        "table" => "application/json;as=Table;v=v1;g=meta.k8s.io",
        "metadata" => "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io",
        "metadata-list" => "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io",
        other => other,
    }
}

/// A request from `identity`, a user and its groups, or if that is empty from the administrator.
pub fn request(method: &str, target: &str, identity: &[String]) -> Request {
    let request = Request::new(method, &utf8_percent_encode(target, ILLEGAL).to_string());
    let headers = std::iter::once("impersonate-user").chain(std::iter::repeat("impersonate-group"));
    headers.zip(identity).fold(request, |request, (header, name)| request.header(header, name))
}

/// Removes the object at `path`, whatever holds it back.
pub fn purge(client: &Client, path: &str) -> Result<()> {
    let send = |method, suffix: &str, content_type, body: Value| {
        client
            .try_send(request(method, &format!("{path}{suffix}"), &[]).body(media_type(content_type), body.to_string()))
    };
    let mut last = None;
    for attempt in 0..50 {
        send("DELETE", "", "json", json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"}))?;
        let left = client.try_send(request("GET", path, &[]))?;
        if left.code == 404 {
            return Ok(());
        }
        let metadata = json!({"name": left.json()["metadata"]["name"]});
        send("PATCH", "", "merge", json!({"metadata": {"finalizers": null}}))?;
        if left.json()["kind"] == "Namespace" {
            send("PUT", "/finalize", "json", json!({"metadata": metadata}))?;
        }
        std::thread::sleep(std::time::Duration::from_millis(attempt * 2));
        last = Some(left);
    }
    None.with_context(|| format!("{path} cannot be removed: {last:?}"))
}
