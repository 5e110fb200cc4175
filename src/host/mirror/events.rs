//! The host's Events about a tenant's copies, in the tenant's names.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::Cluster;
use crate::controllers::{Controller, Next};
use crate::host::Host;
use crate::host::directory::Interpreter;
use crate::host::kind::{Api, Kind};
use crate::host::record::Source;
use crate::kinds::defaults;
use crate::status::{Optional, Result};
use crate::store::{Event, Key};

const COPIED: [&str; 12] = [
    "reason",
    "message",
    "type",
    "source",
    "count",
    "firstTimestamp",
    "lastTimestamp",
    "eventTime",
    "series",
    "action",
    "reportingComponent",
    "reportingInstance",
];
/// With the suffix, a name stays within the limit of 253.
const MAX_PREFIX_BYTES: usize = 200;

/// Its keys name Events on the host, and only the host's watch wakes it.
pub struct Events(pub Arc<Host>);

impl Host {
    /// The tenant's object that a host Event is about.
    pub(in crate::host) fn subject_of(&self, event: &Value) -> Option<(Arc<Cluster>, Source)> {
        let about = &event["involvedObject"];
        let imported = self.settings.imports.apis().filter(|api| about["apiVersion"] == api.api_version());
        let api = imported.chain(Api::COPIED).find(|api| about["kind"] == api.kind)?;
        // The tenant's own disruption controller reports on budgets.
        let owner = self.directory.owner(api, defaults::text(event, "involvedObject.name"));
        owner.filter(|(_, source)| !matches!(source.kind, Kind::Tokens | Kind::Budget | Kind::MadeSecret))
    }
}

impl Controller for Events {
    const NAME: &'static str = "host-events";

    fn changed(&self, _: &Cluster, _: &Event, _: &mut dyn FnMut(Key)) {}

    fn opened(&self, _: &Cluster, _: &mut dyn FnMut(Key)) {}

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let host = &*self.0;
        let Some(event) = host.cache(Api::EVENTS)?.get(key.namespace(), key.name()) else { return Ok(Next::Never) };
        let Some((_, source)) = host.subject_of(&event) else { return Ok(Next::Never) };
        // The Event can be ahead of the commit of its object, which holds this lock.
        drop(cluster.store.lock(&source.record_key()).await?);
        let Some(object) =
            cluster.store.get(&source.key()).filter(|object| !source.kind.is_per_uid() || object.uid() == source.uid)
        else {
            return Ok(Next::Never);
        };
        let prefix = source.name[..source.name.floor_char_boundary(MAX_PREFIX_BYTES)].trim_end_matches(['.', '-']);
        let name = format!("{prefix}.{}", crate::host::names::hash(&[defaults::text(&event, "metadata.uid")]));
        let api = source.kind.api();
        let mut about = json!({"apiVersion": api.api_version(), "kind": api.kind, "namespace": source.namespace, "name": source.name, "uid": object.uid()});
        defaults::copy(&mut about, "fieldPath", &event["involvedObject"]);
        let message = Interpreter { host, cluster, home: key.namespace(), source: &source }
            .text(defaults::text(&event, "message"));
        let fill = |own: &mut Value| {
            COPIED.iter().for_each(|field| defaults::copy(own, field, &event));
            defaults::put(own, "message", message.as_str());
            Ok(())
        };
        match cluster.store.get(&Key::new(Api::EVENTS.storage, &source.namespace, &name)) {
            Some(known) => drop(super::client(cluster).update(&known, "", fill).await.optional()?),
            None => {
                let mut own =
                    json!({"metadata": {"name": name, "namespace": source.namespace}, "involvedObject": about});
                fill(&mut own)?;
                super::client(cluster).create(Api::EVENTS.storage, own).await?;
            }
        }
        Ok(Next::Never)
    }
}
