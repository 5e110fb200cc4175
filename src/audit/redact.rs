//! Keeps Secrets' data, tokens and keys out of events, whatever the policy asks for.

use std::borrow::Cow;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

use super::event::AuditObjectRef;

const REDACTED: &str = "[redacted]";

/// Whether the bodies of a resource, and the errors that may quote them, carry secrets by design.
pub fn is_sensitive(object: &AuditObjectRef) -> bool {
    match (object.api_group.as_str(), object.resource.as_str(), object.subresource.as_str()) {
        ("", "secrets", _) | ("", "serviceaccounts", "token") | ("authentication.k8s.io", "tokenreviews", _) => true,
        ("lodger.dev", _, subresource) => !["", "status"].contains(&subresource),
        (_, _, subresource) => subresource == "proxy",
    }
}

/// Redacts the Secrets that are embedded in the body of another resource, and returns whether there were any.
pub fn embedded_secrets(value: &mut Value) -> bool {
    let is_secret = value["kind"] == "Secret" && ["data", "stringData"].iter().any(|field| value.get(field).is_some());
    if is_secret {
        for pointer in ["/data", "/stringData", "/metadata/annotations"] {
            value.pointer_mut(pointer).into_iter().for_each(|part| *part = REDACTED.into());
        }
    }
    // Whole objects are kept as text in kubectl's annotation, and in a Tenant's manifests.
    static QUOTED: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"kind[\\"']*\s*:\s*[\\"']*Secret\b"#).ok());
    let quotes_one = value.as_str().zip(QUOTED.as_ref()).is_some_and(|(text, quoted)| quoted.is_match(text));
    if quotes_one {
        *value = REDACTED.into();
    }
    let found = is_secret || quotes_one;
    match value {
        Value::Array(items) => items.iter_mut().fold(found, |found, item| embedded_secrets(item) || found),
        Value::Object(members) => members.values_mut().fold(found, |found, member| embedded_secrets(member) || found),
        _ => found,
    }
}

/// A path and query, without the values of the parameters that are named like credentials.
pub fn uri(uri: &str) -> String {
    let Some((path, query)) = uri.split_once('?') else { return uri.to_owned() };
    let redacted = query.split('&').map(|parameter| {
        let Some((name, _)) = parameter.split_once('=') else { return Cow::from(parameter) };
        let plain = percent_decode_str(name).decode_utf8_lossy().to_lowercase();
        let is_credential = ["token", "password", "secret", "key"].iter().any(|word| plain.contains(word));
        if is_credential { format!("{name}={REDACTED}").into() } else { parameter.into() }
    });
    format!("{path}?{}", redacted.collect::<Vec<_>>().join("&"))
}

/// Redacts whatever looks like a JWT or a private key in a line of JSON. The result is still valid JSON.
pub fn line(line: &str) -> Cow<'_, str> {
    static CREDENTIAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let forms = [
            // The prefix is kept, because its first letter could be the end of a JSON escape.
            r"(eyJ)[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*",
            r#"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[^"\\]|\\.)*"#,
            // The start of a private key in base64.
            r"LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI)[A-Za-z0-9+/=]*",
        ];
        Regex::new(&forms.join("|")).ok()
    });
    CREDENTIAL.as_ref().map_or(line.into(), |credential| credential.replace_all(line, "${1}[redacted]"))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_in_a_text_is_cut_out() {
        let as_json = json!({"kind": "Secret", "data": {}}).to_string();
        let texts = json!(["kind: Secret\ndata: {}", as_json, json!([as_json]).to_string(), "kind: SecretStore"]);
        let mut tenant = json!({"spec": {"manifests": texts}});
        assert!(embedded_secrets(&mut tenant));
        assert_eq!(tenant["spec"]["manifests"], json!([REDACTED, REDACTED, REDACTED, "kind: SecretStore"]));
    }

    #[test]
    fn credentials_are_cut_out_of_any_text_and_the_line_stays_json() {
        let scrubbed = |text: &str| serde_json::from_str::<Value>(&line(&json!([text, "next"]).to_string())).unwrap();
        assert_eq!(scrubbed("use eyJh.eyJz.c2ln now"), json!(["use eyJ[redacted] now", "next"]));
        assert_eq!(scrubbed("\u{1e}yJh.a.b"), json!(["\u{1e}yJ[redacted]", "next"]));
        for sort in ["", "RSA ", "EC ", "OPENSSH "] {
            let key = format!("-----BEGIN {sort}PRIVATE KEY-----\nMIGH\"\\\n-----END");
            assert_eq!(scrubbed(&key), json!([REDACTED, "next"]));
            assert_eq!(scrubbed(&BASE64_STANDARD.encode(key)), json!([REDACTED, "next"]));
        }
        let certificate = BASE64_STANDARD.encode("-----BEGIN CERTIFICATE-----");
        assert_eq!(scrubbed(&certificate)[0], certificate);
        assert_eq!(uri("/a?limit=1&access_%74oken=b&c"), "/a?limit=1&access_%74oken=[redacted]&c");
    }
}
