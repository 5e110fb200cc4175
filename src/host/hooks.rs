//! Puts what is about to be sent to the host to the operator's hooks.

use std::borrow::Cow;

use serde_json::Value;

use super::client::{MERGE_PATCH, STRATEGIC_PATCH};
use super::copies::Copy;
use super::{names, translate};
use crate::api::HostWrite;
use crate::kinds::defaults;
use crate::schema::patch::Patch;
use crate::schema::types::Schema;
use crate::status::{Result, Status};

/// A copy is found, fenced and removed by these.
fn keeps_identity(before: &Value, after: &Value) -> Result<(), String> {
    let fields = ["apiVersion", "kind", "metadata.name", "metadata.namespace"];
    let field = fields.into_iter().find(|field| defaults::get(before, field) != defaults::get(after, field));
    let entry = ["labels", "annotations"].into_iter().find_map(|map| {
        let [before, after] = [before, after].map(|object| &object["metadata"][map]);
        let mut keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
        keys.find(|key| names::is_ours(key) && before[key] != after[key]).map(String::as_str)
    });
    field.or(entry).map_or(Ok(()), |changed| Err(format!("its patch changes {changed}, which is Lodger's")))
}

impl Copy<'_> {
    fn write_of<'a>(&self, subresource: &'a str, old: Option<&'a Value>, dry_run: bool) -> HostWrite<'a> {
        let api = self.source.kind.api();
        HostWrite { kind: [api.group(), api.version, api.kind], resource: api.plural(), subresource, old, dry_run }
    }

    async fn ask_hooks(&self, write: &HostWrite<'_>, mut object: Value) -> Result<Value> {
        defaults::put(&mut object, "metadata.namespace", self.home);
        let admitted =
            Box::pin(crate::admission::hooks::admit_to_host(self.cluster, write, object, keeps_identity)).await;
        admitted.map_err(|status| self.interpreter().status(status))
    }

    /// What the hooks make of `wanted`. They are not asked about a copy that is as it should be without them.
    pub async fn hooked<'a>(&self, wanted: &'a Value, live: Option<&Value>, dry_run: bool) -> Result<Cow<'a, Value>> {
        let write = self.write_of("", live, dry_run);
        let is_a_change = || live.is_none_or(|live| translate::merge_patch(self.source.kind, live, wanted).is_some());
        match crate::admission::hooks::concern(self.cluster, &write) && is_a_change() {
            true => self.ask_hooks(&write, wanted.clone()).await.map(Cow::Owned),
            false => Ok(Cow::Borrowed(wanted)),
        }
    }

    /// Sends a strategic merge patch of a pod, or what the hooks make of its result.
    pub async fn patch_pod(&self, subresource: &str, patch: &Value, live: &Value, dry_run: bool) -> Result<Value> {
        let write = self.write_of(subresource, Some(live), dry_run);
        if subresource != "status" && crate::admission::hooks::concern(self.cluster, &write) {
            let schema = Schema::builtin("", "v1", "Pod").ok_or_else(|| Status::internal("pods have no schema"))?;
            let mut result = live.clone();
            Patch::Strategic.apply(&schema, &mut result, patch)?;
            let admitted = self.ask_hooks(&write, result.clone()).await?;
            if admitted != result {
                let Some(mut patch) = translate::difference(live, &admitted) else { return Ok(admitted) };
                defaults::copy(&mut patch, "metadata.uid", live);
                return self.patch(subresource, MERGE_PATCH, &patch, dry_run).await;
            }
        }
        self.patch(subresource, STRATEGIC_PATCH, patch, dry_run).await
    }
}
