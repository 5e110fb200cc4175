//! Reports apply conflicts: the fields that an apply would take from other managers.

use std::fmt::Write;

use super::entries::ManagedFields;
use super::set::FieldSet;
use super::versions::translate;
use crate::status::{Result, Status};

/// Each conflict repeats its whole path, so a list of all could be far larger than the object. The rest are counted.
const MOST_BYTES_LISTED: usize = 1 << 20;

/// Returns a conflict if any manager owns one of `fields`, which are named as in `api_version`.
pub fn refuse_owned(managed: &ManagedFields, fields: &FieldSet, api_version: &str) -> Result<()> {
    let conflicts: Vec<_> = (managed.0.iter())
        .map(|(owner, entry)| (owner, entry.fields.intersection(&translate(fields, api_version, &entry.api_version))))
        .filter(|(_, owned)| !owned.is_empty())
        .collect();
    let count: usize = conflicts.iter().map(|(_, owned)| owned.count()).sum();
    if count == 0 {
        return Ok(());
    }
    let (mut list, mut causes, mut bytes) = (String::new(), Vec::new(), 0);
    for (owner, owned) in conflicts {
        let _ = write!(list, "\nconflicts with {owner}:");
        let cause = format!("conflict with {owner}");
        owned.visit_paths(&mut String::new(), &mut |path| {
            if bytes < MOST_BYTES_LISTED {
                bytes += cause.len() + path.len();
                let _ = write!(list, "\n- {path}");
                causes.push((cause.clone(), path.to_owned()));
            }
        });
    }
    let message = match causes.first() {
        Some((cause, path)) if count == 1 => format!("Apply failed with 1 conflict: {cause}: {path}"),
        _ => format!("Apply failed with {count} conflicts: {}", list.trim_start()),
    };
    let status = Status::new(409, "Conflict", message);
    Err(causes.into_iter().fold(status, |status, (cause, path)| status.with_cause("FieldManagerConflict", cause, path)))
}
