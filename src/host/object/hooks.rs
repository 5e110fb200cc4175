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

/// A copy is found, fenced and removed by these.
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

fn write_of<'a>(copy: HostObject<'_>, subresource: &'a str, old: Option<&'a Value>, dry_run: bool) -> HostWrite<'a> {
    let api = copy.source.kind.api();
    HostWrite { kind: [api.group(), api.version, api.kind], resource: api.plural(), subresource, old, dry_run }
}

async fn ask_hooks(copy: HostObject<'_>, write: &HostWrite<'_>, mut object: Value) -> Result<Value> {
    unstructured::put(&mut object, "metadata.namespace", copy.host_namespace);
    let admitted = Box::pin(crate::admission::hooks::admit_to_host(copy.cluster, write, object, keeps_identity)).await;
    admitted.map_err(|status| copy.messages().status(status))
}

/// What the hooks make of `wanted`. They are not asked about a copy that is as it should be without them.
pub async fn admit_object<'a>(
    copy: HostObject<'_>,
    wanted: &'a Value,
    live: Option<&Value>,
    dry_run: bool,
) -> Result<Cow<'a, Value>> {
    let write = write_of(copy, "", live, dry_run);
    let is_a_change = || live.is_none_or(|live| translate::merge_patch(copy.source.kind, live, wanted).is_some());
    match crate::admission::hooks::concern(copy.cluster, &write) && is_a_change() {
        true => ask_hooks(copy, &write, wanted.clone()).await.map(Cow::Owned),
        false => Ok(Cow::Borrowed(wanted)),
    }
}

pub async fn patch_pod(
    copy: HostObject<'_>,
    subresource: &str,
    patch: &Value,
    live: &Value,
    dry_run: bool,
) -> Result<Value> {
    let write = write_of(copy, subresource, Some(live), dry_run);
    if subresource != "status" && crate::admission::hooks::concern(copy.cluster, &write) {
        let schema = Schema::builtin("", "v1", "Pod").ok_or_else(|| Status::internal("pods have no schema"))?;
        let mut result = live.clone();
        Patch::Strategic.apply(&schema, &mut result, patch)?;
        let admitted = ask_hooks(copy, &write, result.clone()).await?;
        if admitted != result {
            let Some(mut patch) = translate::difference(live, &admitted) else { return Ok(admitted) };
            unstructured::copy(&mut patch, "metadata.uid", live);
            return copy.patch(subresource, MERGE_PATCH, &patch, dry_run).await;
        }
    }
    copy.patch(subresource, STRATEGIC_PATCH, patch, dry_run).await
}
