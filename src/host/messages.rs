//! Replaces the host's names with the tenant's in the host's error messages, statuses and Events.

use std::sync::Arc;

use serde_json::Value;

use super::config::HostConfig;
use super::directory::Directory;
use super::record::Source;
use super::{names, tenant_of};
use crate::cluster::Cluster;
use crate::status::Status;

#[derive(Clone, Copy)]
pub struct MessageTranslator<'a> {
    pub config: &'a HostConfig,
    pub directory: &'a Directory,
    pub cluster: &'a Arc<Cluster>,
    pub host_namespace: &'a str,
    /// What the message is about, which may have no record.
    pub source: &'a Source,
}

impl MessageTranslator<'_> {
    pub fn text(&self, message: &str) -> String {
        let own_name = self.source.host_name(tenant_of(self.cluster));
        names::rewrite(message, |word| {
            if word == own_name.as_str() {
                return Some(self.source.name.clone());
            }
            if word == self.host_namespace {
                return Some(self.source.namespace.clone());
            }
            let owner =
                word.contains('-').then(|| self.config.apis().find_map(|api| self.directory.owner(api, word)))??;
            (owner.0 == self.cluster.uid).then_some(owner.1.name)
        })
    }

    pub fn status(&self, mut status: Status) -> Status {
        status.message = self.text(&status.message);
        if let Some(details) = &mut status.details {
            details.name = self.text(&details.name);
            details.causes.iter_mut().for_each(|cause| cause.message = self.text(&cause.message));
        }
        status
    }

    /// Rewrites every `message` within a value.
    pub fn within(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.within(item)),
            Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| match field {
                Value::String(message) if name == "message" => *message = self.text(message),
                _ => self.within(field),
            }),
            _ => {}
        }
    }
}
