//! An `audit.k8s.io/v1` Event.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::user::User;

pub const API_VERSION: &str = "audit.k8s.io/v1";
pub const TENANT: &str = "lodger.dev/tenant";
pub const TENANT_UID: &str = "lodger.dev/tenant-uid";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AuditLevel {
    #[default]
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    pub level: AuditLevel,
    #[serde(rename = "auditID")]
    pub id: String,
    pub stage: Stage,
    #[serde(rename = "requestURI")]
    pub uri: String,
    pub verb: CompactString,
    /// Absent when authentication has failed.
    #[serde(serialize_with = "user_or_blank")]
    pub user: Option<Arc<User>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonated_user: Option<Arc<User>>,
    #[serde(rename = "sourceIPs", skip_serializing_if = "Vec::is_empty")]
    pub source_ips: Vec<IpAddr>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user_agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_ref: Option<AuditObjectRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_object: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_object: Option<Value>,
    #[serde(serialize_with = "microseconds")]
    pub request_received_timestamp: Timestamp,
    #[serde(serialize_with = "microseconds")]
    pub stage_timestamp: Timestamp,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<&'static str, String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditObjectRef {
    pub resource: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub namespace: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub name: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub uid: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub api_group: CompactString,
    pub api_version: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub resource_version: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub subresource: CompactString,
}

impl AuditEvent {
    pub fn to_line(&self) -> String {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Typed<'a> {
            kind: &'a str,
            api_version: &'a str,
            #[serde(flatten)]
            event: &'a AuditEvent,
        }
        // Serializing an event cannot fail.
        serde_json::to_string(&Typed { kind: "Event", api_version: API_VERSION, event: self }).unwrap_or_default()
            + "\n"
    }
}

fn user_or_blank<S: Serializer>(user: &Option<Arc<User>>, writer: S) -> Result<S::Ok, S::Error> {
    match user {
        Some(user) => user.serialize(writer),
        None => serde_json::Map::new().serialize(writer),
    }
}

fn microseconds<S: Serializer>(time: &Timestamp, writer: S) -> Result<S::Ok, S::Error> {
    writer.collect_str(&format_args!("{time:.6}"))
}
