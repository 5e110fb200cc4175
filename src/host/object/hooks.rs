//! Calls the operator's admission hooks with what is about to be sent to the host.

use std::borrow::Cow;

use serde_json::Value;

use super::HostObject;
use crate::admission::hooks::HostWrite;
use crate::host::client::{MERGE_PATCH, STRATEGIC_PATCH};
use crate::host::{names, translate};
use crate::schema::patch::Patch;
use crate::schema::types::Schema;
use crate::status::{Result, Status};
use crate::unstructured;

/// Returns `wanted` as the hooks have changed it. They are not called for a host object that needs no change.
pub async fn admit_object<'a>(
    host_object: HostObject<'_>,
    wanted: &'a Value,
    live: Option<&Value>,
    dry_run: bool,
) -> Result<Cow<'a, Value>> {
    let write = write_of(host_object, "", live, dry_run);
    let is_a_change =
        || live.is_none_or(|live| translate::merge_patch(host_object.source.kind, live, wanted).is_some());
    match crate::admission::hooks::apply_to_host_write(host_object.cluster, &write) && is_a_change() {
        true => ask_hooks(host_object, &write, wanted.clone()).await.map(Cow::Owned),
        false => Ok(Cow::Borrowed(wanted)),
    }
}

pub async fn patch_pod(
    host_object: HostObject<'_>,
    subresource: &str,
    patch: &Value,
    live: &Value,
    dry_run: bool,
) -> Result<Value> {
    let write = write_of(host_object, subresource, Some(live), dry_run);
    if subresource != "status" && crate::admission::hooks::apply_to_host_write(host_object.cluster, &write) {
        let schema = Schema::builtin("", "v1", "Pod").ok_or_else(|| Status::internal("pods have no schema"))?;
        let mut result = live.clone();
        Patch::Strategic.apply(&schema, &mut result, patch)?;
        let admitted = ask_hooks(host_object, &write, result.clone()).await?;
        if admitted != result {
            let Some(mut patch) = translate::difference(live, &admitted) else { return Ok(admitted) };
            unstructured::copy(&mut patch, "metadata.uid", live);
            return host_object.patch(subresource, MERGE_PATCH, &patch, dry_run).await;
        }
    }
    host_object.patch(subresource, STRATEGIC_PATCH, patch, dry_run).await
}

/// Refuses a hook's change to the fields, labels and annotations by which a host object is found, fenced and removed.
fn keeps_identity(before: &Value, after: &Value) -> Result<(), String> {
    let fields = ["apiVersion", "kind", "metadata.name", "metadata.namespace"];
    let field = fields.into_iter().find(|field| unstructured::get(before, field) != unstructured::get(after, field));
    let entry = ["labels", "annotations"].into_iter().find_map(|map| {
        let [before, after] = [before, after].map(|object| &object["metadata"][map]);
        let mut keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
        keys.find(|key| names::is_ours(key) && before[key] != after[key]).map(String::as_str)
    });
    field.or(entry).map_or(Ok(()), |changed| Err(format!("its patch changes {changed}, which is Lodger's")))
}

fn write_of<'a>(
    host_object: HostObject<'_>,
    subresource: &'a str,
    old: Option<&'a Value>,
    dry_run: bool,
) -> HostWrite<'a> {
    let api = host_object.source.kind.api();
    HostWrite { kind: [api.group(), api.version, api.kind], resource: api.plural(), subresource, old, dry_run }
}

async fn ask_hooks(host_object: HostObject<'_>, write: &HostWrite<'_>, mut object: Value) -> Result<Value> {
    unstructured::put(&mut object, "metadata.namespace", host_object.host_namespace);
    let admitted =
        Box::pin(crate::admission::hooks::admit_to_host(host_object.cluster, write, object, keeps_identity)).await;
    admitted.map_err(|status| host_object.messages().status(status))
}
