//! Lodger's internal records. They are stored beside the objects, so one commit can span both, under resource names
//! that no API serves.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Change, CommitError, KeyLock, Object};

impl Change {
    pub fn put_record(lock: &KeyLock, record: &impl Serialize) -> Result<Self, CommitError> {
        Self::put(lock, &wrapped(record)?)
    }
}

pub(super) fn wrapped(record: &impl Serialize) -> serde_json::Result<Value> {
    let spec = serde_json::to_value(record)?;
    Ok(json!({"apiVersion": "lodger.dev/v1", "kind": "Record", "metadata": {}, "spec": spec}))
}

impl Object {
    /// What [`Change::put_record`] stored.
    pub fn record<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        #[derive(Deserialize)]
        struct Wrapped<T> {
            spec: T,
        }
        self.owned_view().map(|Wrapped { spec }| spec)
    }
}
