//! An object's `metadata.managedFields`, decoded.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};

use jiff::Timestamp;
use serde_json::Value;

use super::Manager;
use super::changes::Changes;
use super::parts::step_type;
use super::set::{FieldSet, InvalidFields};
use super::versions::{same_group, translate};
use crate::schema::types::{Schema, Type};

pub const MANAGED_FIELDS: &str = "managedFields";
const FIELDS_TYPE: &str = "FieldsV1";
/// Beyond this many updaters, the oldest are folded into [`FOLDED_UPDATES`].
const MOST_UPDATERS: usize = 10;
const FOLDED_UPDATES: &str = "ancient-changes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ManagedFieldsOperation {
    Apply,
    Update,
}

/// The identity of a `managedFields` entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    name: String,
    operation: ManagedFieldsOperation,
    /// An updater is a separate owner in each API version. An applier is the same owner in all, so it has none here.
    api_version: Option<String>,
    target: Target,
}

/// What an owner wrote to. The variants are in the order in which conflicts are listed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Subresource(String),
    Object,
}

impl EntryId {
    fn new(name: &str, operation: ManagedFieldsOperation, api_version: &str, subresource: &str) -> Self {
        let api_version = (operation == ManagedFieldsOperation::Update).then(|| api_version.to_owned());
        let target = if subresource.is_empty() { Target::Object } else { Target::Subresource(subresource.to_owned()) };
        Self { name: name.to_owned(), operation, api_version, target }
    }

    fn subresource(&self) -> &str {
        if let Target::Subresource(name) = &self.target { name } else { "" }
    }

    pub fn of(manager: &Manager, operation: ManagedFieldsOperation) -> Self {
        let name = if manager.name.is_empty() { "unknown" } else { manager.name };
        Self::new(name, operation, manager.api_version, manager.subresource)
    }

    /// The same owner, in an entry of another version.
    pub fn in_version(&self, api_version: &str) -> Self {
        Self::new(&self.name, self.operation, api_version, self.subresource())
    }
}

/// The form that conflicts use.
impl Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        if let Target::Subresource(name) = &self.target {
            write!(f, " with subresource {name:?}")?;
        }
        self.api_version.iter().try_for_each(|version| write!(f, " using {version}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ManagedFieldsEntry {
    pub api_version: String,
    pub fields: FieldSet,
    /// In whole seconds and UTC, so that it sorts as text.
    pub time: Option<String>,
}

impl ManagedFieldsEntry {
    pub fn touch(&mut self, now: Timestamp) {
        self.time = Some(format!("{now:.0}"));
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidEntry {
    #[error("operation must be `Apply` or `Update`")]
    Operation,
    #[error("apiVersion must not be empty")]
    ApiVersion,
    #[error("invalid fieldsType {0:?} in managed fields entry")]
    FieldsType(String),
    #[error(transparent)]
    Fields(#[from] InvalidFields),
}

#[derive(Clone, Debug, Default)]
pub struct ManagedFields(pub BTreeMap<EntryId, ManagedFieldsEntry>);

pub fn take_entries(object: &mut Value) -> Option<Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove(MANAGED_FIELDS)
}

/// Whether a client asks that the entries be dropped.
pub fn is_reset(entries: &Value) -> bool {
    matches!(entries.as_array().map(Vec::as_slice), Some([Value::Object(only)]) if only.is_empty())
}

impl ManagedFields {
    pub fn of(object: &Value) -> Result<Self, InvalidEntry> {
        Self::decode(&object["metadata"][MANAGED_FIELDS])
    }

    pub fn decode(entries: &Value) -> Result<Self, InvalidEntry> {
        entries.as_array().into_iter().flatten().map(decode_entry).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entries that own something: appliers first, and then the oldest first.
    pub fn encode(self) -> Option<Value> {
        let mut entries: Vec<_> = self.0.into_iter().filter(|(_, entry)| !entry.fields.is_empty()).collect();
        entries.sort_by(|(a, first), (b, second)| {
            (a.operation, &first.time, &a.name, &first.api_version, a.subresource()).cmp(&(
                b.operation,
                &second.time,
                &b.name,
                &second.api_version,
                b.subresource(),
            ))
        });
        (!entries.is_empty()).then(|| entries.into_iter().map(|(owner, entry)| encode_entry(owner, entry)).collect())
    }

    /// Stores the entries in an object that has none.
    pub fn write_to(self, object: &mut Value) {
        if let (Some(entries), Some(object)) = (self.encode(), object.as_object_mut())
            && let metadata @ (Value::Null | Value::Object(_)) = object.entry("metadata").or_insert(Value::Null)
        {
            metadata[MANAGED_FIELDS] = entries;
        }
    }

    /// The manager's entry, which is empty if it had none.
    pub fn entry(&mut self, manager: &Manager, operation: ManagedFieldsOperation) -> &mut ManagedFieldsEntry {
        let entry = self.0.entry(EntryId::of(manager, operation)).or_default();
        manager.api_version.clone_into(&mut entry.api_version);
        entry
    }

    /// Takes the fields that a write in `api_version` set or removed from all their owners.
    pub fn release(&mut self, changes: &Changes, api_version: &str) {
        self.0.retain(|_, entry| {
            for fields in [&changes.set, &changes.removed] {
                entry.fields.subtract(&translate(fields, api_version, &entry.api_version));
            }
            !entry.fields.is_empty()
        });
    }

    /// Adapts the entries to the type that is being written, and drops those of another API group.
    ///
    /// A custom schema can make a map or list atomic after its parts were given owners; each of them then owns the
    /// whole.
    pub fn fit(&mut self, schema: &Schema, api_version: &str) {
        fn fit(ty: &Type, set: &mut FieldSet) {
            set.edit(|step, inner| match step_type(ty, step) {
                ty if ty.is_atomic() => *inner = FieldSet::whole(),
                ty => fit(ty, inner),
            });
        }
        self.0.retain(|_, entry| same_group(&entry.api_version, api_version));
        if schema.is_custom() {
            self.0.values_mut().for_each(|entry| fit(schema.root(), &mut entry.fields));
        }
    }

    /// Keeps the number of updaters in bounds. Only entries of one version can be folded together.
    pub fn fold_oldest_updates(&mut self) {
        if self.0.len() <= MOST_UPDATERS {
            return;
        }
        let updaters = self.0.iter().filter(|(owner, _)| owner.operation == ManagedFieldsOperation::Update);
        let mut updaters: Vec<_> = updaters.map(|(owner, entry)| (entry.time.clone(), owner.clone())).collect();
        updaters.sort();
        let mut excess = updaters.len().saturating_sub(MOST_UPDATERS);
        let mut oldest_by_version = HashMap::new();
        for (time, owner) in updaters {
            if excess == 0 {
                break;
            }
            let version = owner.api_version.clone().unwrap_or_default();
            let oldest = oldest_by_version.entry(version.clone()).or_insert_with(|| owner.clone());
            if *oldest == owner {
                continue;
            }
            let folded = EntryId::new(FOLDED_UPDATES, ManagedFieldsOperation::Update, &version, "");
            let partner = if self.0.contains_key(&folded) && owner != folded { &folded } else { &*oldest };
            let mut fields = FieldSet::default();
            [partner, &owner]
                .into_iter()
                .filter_map(|owner| self.0.remove(owner))
                .for_each(|old| fields.add(old.fields));
            self.0.insert(folded, ManagedFieldsEntry { api_version: version, fields, time });
            excess -= 1;
        }
    }
}

fn decode_entry(entry: &Value) -> Result<(EntryId, ManagedFieldsEntry), InvalidEntry> {
    let text = |name: &str| entry[name].as_str().unwrap_or_default();
    let operation = match text("operation") {
        "Apply" => ManagedFieldsOperation::Apply,
        "Update" => ManagedFieldsOperation::Update,
        _ => return Err(InvalidEntry::Operation),
    };
    let api_version = Some(text("apiVersion")).filter(|version| !version.is_empty()).ok_or(InvalidEntry::ApiVersion)?;
    if text("fieldsType") != FIELDS_TYPE {
        return Err(InvalidEntry::FieldsType(text("fieldsType").to_owned()));
    }
    let fields = FieldSet::from_fields_v1(&entry["fieldsV1"])?;
    let time = entry["time"].as_str().map(str::to_owned);
    let owner = EntryId::new(text("manager"), operation, api_version, text("subresource"));
    Ok((owner, ManagedFieldsEntry { api_version: api_version.to_owned(), fields, time }))
}

fn encode_entry(owner: EntryId, entry: ManagedFieldsEntry) -> Value {
    let operation = match owner.operation {
        ManagedFieldsOperation::Apply => "Apply",
        ManagedFieldsOperation::Update => "Update",
    };
    let texts = [
        ("apiVersion", entry.api_version),
        ("fieldsType", FIELDS_TYPE.to_owned()),
        ("subresource", owner.subresource().to_owned()),
        ("manager", owner.name),
        ("operation", operation.to_owned()),
        ("time", entry.time.unwrap_or_default()),
    ];
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name, Value::String(text)));
    texts.chain([("fieldsV1", entry.fields.into_fields_v1())]).collect()
}
