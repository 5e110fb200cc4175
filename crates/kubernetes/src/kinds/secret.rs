//! Secrets. No error message here may reveal a Secret's data.

mod key_pair;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::config_map::{MAX_DATA_BYTES, check_key, forbid_changes};
use super::optional::{OptionalMap, OptionalText};
use super::table::{self, AGE, NAME, cells, selectable};
use super::{Column, Kind, Policy, SelectableField, Write};
use crate::schema::field::{Path, Report};
use crate::unstructured;

pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";

pub struct Secrets;

impl Kind for Secrets {
    type View = Secret;

    const POLICY: Policy = Policy::DEFAULT;
    const COLUMNS: &'static [Column] =
        &[NAME, Column::text("Type", "What the secret is for."), Column::text("Data", "The number of keys."), AGE];
    const FIELDS: &'static [SelectableField] = &[selectable!("type", "/type")];

    fn set_defaults(secret: &mut Value) {
        unstructured::set_if_zero(secret, "type", "Opaque");
        if let Some(Value::Object(texts)) = unstructured::remove(secret, "stringData") {
            let encoded = |text: Value| BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
            unstructured::merge(secret, "data", texts.into_iter().map(|(key, text)| (key, encoded(text))));
        }
    }

    fn validate(secret: &Secret, old: Option<&Secret>, _: &Write, report: &mut Report) {
        let data = secret.data.entries();
        if let Some(old) = old {
            report.immutable(&Path::new("type"), &secret.type_, &old.type_);
            if old.immutable == Some(true) {
                let changes = [("immutable", secret.immutable != old.immutable), ("data", data != old.data.entries())];
                forbid_changes(&changes, report);
            }
        }
        data.keys().for_each(|key| check_key("data", key, report));
        if data.values().map(|bytes| bytes.0.len()).sum::<usize>() > MAX_DATA_BYTES {
            report.too_long(&Path::new("data"), MAX_DATA_BYTES);
        }
        fits_type(secret, report);
    }

    fn cells(secret: &Secret, now: Timestamp) -> Vec<Value> {
        let keys = secret.data.entries().len();
        cells![table::name(&secret.metadata), secret.type_.text(), keys, table::age(&secret.metadata, now)]
    }
}

fn fits_type(secret: &Secret, report: &mut Report) {
    let bytes = |key: &str| secret.data.entries().get(key).map(|bytes| bytes.0.as_slice());
    let path = |key: &str| Path::new("data").key(key);
    let mut docker_config = |key| match bytes(key).map(json_object_fault) {
        None => report.required(&path(key), ""),
        Some(Some(fault)) => report.invalid(&path(key), "<secret contents redacted>", fault),
        Some(None) => {}
    };
    match secret.type_.text() {
        "kubernetes.io/dockercfg" => docker_config(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => docker_config(".dockerconfigjson"),
        TOKEN_TYPE => {
            let account = secret.metadata.annotations.entries().get(ACCOUNT_NAME).map_or("", String::as_str);
            report.require(&Path::new("metadata.annotations").key(ACCOUNT_NAME), account);
        }
        "kubernetes.io/basic-auth" if bytes("username").or(bytes("password")).is_none() => {
            report.required(&path("username"), "");
            report.required(&path("password"), "");
        }
        "kubernetes.io/ssh-auth" if bytes("ssh-privatekey").is_none_or(<[u8]>::is_empty) => {
            report.required(&path("ssh-privatekey"), "");
        }
        "kubernetes.io/tls" => match (bytes("tls.crt"), bytes("tls.key")) {
            (Some(certificate), Some(key)) => report.warnings.extend(key_pair::check(certificate, key).err()),
            _ => {
                for key in ["tls.crt", "tls.key"].into_iter().filter(|key| bytes(key).is_none()) {
                    report.required(&path(key), "");
                }
            }
        },
        _ => {}
    }
}

fn json_object_fault(bytes: &[u8]) -> Option<String> {
    match serde_json::from_slice(bytes) {
        Ok(Value::Object(_) | Value::Null) => None,
        Ok(_) => Some("must be a JSON object".to_owned()),
        Err(error) if error.is_eof() => Some("unexpected end of JSON input".to_owned()),
        Err(error) => Some(error.to_string()),
    }
}
