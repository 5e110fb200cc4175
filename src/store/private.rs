//! Lodger's own records. They lie in a store beside the objects, so one commit can span both, under resource names
//! that no API serves.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Change, CommitError, KeyLock, Object};

impl Change {
    pub fn put_record(lock: &KeyLock, record: &impl Serialize) -> Result<Self, CommitError> {
        let spec = serde_json::to_value(record)?;
        Self::put(lock, &json!({"apiVersion": "lodger.dev/v1", "kind": "Record", "metadata": {}, "spec": spec}))
    }
}

impl Object {
    pub(super) fn is_record(&self) -> bool {
        self.json().starts_with(br#"{"kind":"Record","apiVersion":"lodger.dev/v1","#)
    }

    /// What [`Change::put_record`] stored.
    pub fn record<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        #[derive(Deserialize)]
        struct Wrapped<T> {
            spec: T,
        }
        self.view().map(|Wrapped { spec }| spec)
    }
}
