//! The fields that an apply would take from other owners.

use super::ledger::{Ledger, Owner};
use super::set::FieldSet;
use super::versions::translate;
use crate::status::{Result, Status};

/// Refuses to set `fields`, named as in `api_version`, if anyone in the ledger owns one.
pub fn refuse_owned(ledger: &Ledger, fields: &FieldSet, api_version: &str) -> Result<()> {
    let conflicts: Vec<(&Owner, Vec<String>)> = (ledger.0.iter())
        .map(|(owner, entry)| {
            (owner, entry.fields.intersection(&translate(fields, api_version, &entry.api_version)).paths())
        })
        .filter(|(_, paths)| !paths.is_empty())
        .collect();
    let each = || conflicts.iter().flat_map(|(owner, paths)| paths.iter().map(move |path| (owner, path)));
    let message = match (each().next(), each().count()) {
        (None, _) => return Ok(()),
        (Some((owner, path)), 1) => format!("Apply failed with 1 conflict: conflict with {owner}: {path}"),
        (_, count) => {
            let lists =
                conflicts.iter().map(|(owner, paths)| format!("conflicts with {owner}:\n- {}", paths.join("\n- ")));
            format!("Apply failed with {count} conflicts: {}", lists.collect::<Vec<_>>().join("\n"))
        }
    };
    Err(each().fold(Status::new(409, "Conflict", message), |status, (owner, path)| {
        status.with_cause("FieldManagerConflict", format_args!("conflict with {owner}"), path)
    }))
}
