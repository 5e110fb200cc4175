//! The tables of the log's file, and how they are read. This is a stored format, which docs/reference/formats.md
//! describes.

use std::collections::BTreeMap;

use redb::{ReadTransaction, ReadableTable, TableDefinition, TableHandle, WriteTransaction};
use uuid::Uuid;

use crate::store::Revision;
use crate::store::log::{Inventory, Loaded, LogError, Note, Record, Selection};

pub(super) const RECORDS: TableDefinition<(u128, u64), &[u8]> = TableDefinition::new("records");
pub(super) const HEADS: TableDefinition<u128, StoredHead> = TableDefinition::new("heads");
pub(super) const NOTES: TableDefinition<u128, &[u8]> = TableDefinition::new("notes");
/// How many commits the log has had.
pub(super) const COMMITS: TableDefinition<(), u64> = TableDefinition::new("commits");
/// About how many bytes removed records have freed, and later records have not reused.
pub(super) const SLACK: TableDefinition<(), u64> = TableDefinition::new("slack");
/// Has an entry from when a record is replaced until the file is scrubbed.
pub(super) const REPLACED: TableDefinition<(), ()> = TableDefinition::new("replaced");
/// What format 1 has in place of the heads.
const FLOORS: TableDefinition<u128, u64> = TableDefinition::new("floors");

/// The fields of a [`Head`], and a checksum of them and the tenant.
pub(super) type StoredHead = ([u64; 4], u32);

/// Says which of a tenant's records count, so that a batch or a removal can take several commits and still be atomic.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Head {
    pub last: u64,
    pub floor: u64,
    /// The wrapping sum of the revisions of the records up to `last`. It shows when damage has hidden one.
    pub sum: u64,
    /// There may be records above `last`, from a removal or an unfinished batch.
    pub has_leftovers: bool,
}

impl Head {
    pub fn encode(self, id: u128) -> StoredHead {
        let (fields, mut checksum) =
            ([self.last, self.floor, self.sum, self.has_leftovers.into()], crc32fast::Hasher::new());
        checksum.update(&id.to_be_bytes());
        fields.iter().for_each(|field| checksum.update(&field.to_be_bytes()));
        (fields, checksum.finalize())
    }

    fn decode(id: u128, stored: StoredHead) -> Option<Self> {
        let [last, floor, sum, has_leftovers] = stored.0;
        Some(Self { last, floor, sum, has_leftovers: has_leftovers != 0 }).filter(|head| head.encode(id) == stored)
    }

    pub fn read(heads: &impl ReadableTable<u128, StoredHead>, id: u128) -> Result<Self, redb::Error> {
        let Some(stored) = heads.get(id)? else { return Ok(Self::default()) };
        let damaged = || redb::Error::Corrupted(format!("the head of {} fails its checksum", Uuid::from_u128(id)));
        Self::decode(id, stored.value()).ok_or_else(damaged)
    }
}

/// Creates the tables that are missing, and migrates those of format 1.
pub(super) fn prepare(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    transaction.open_table(NOTES)?;
    transaction.open_table(REPLACED)?;
    let is_format_1 = transaction.list_tables()?.any(|table| table.name() == FLOORS.name());
    let (records, mut table) = (transaction.open_table(RECORDS)?, transaction.open_table(HEADS)?);
    if !is_format_1 {
        return Ok(());
    }
    let mut heads = BTreeMap::<u128, Head>::new();
    for entry in transaction.open_table(FLOORS)?.iter()? {
        let (id, floor) = entry?;
        heads.insert(id.value(), Head { last: floor.value(), floor: floor.value(), ..Head::default() });
    }
    for entry in records.iter()? {
        let (id, revision) = entry?.0.value();
        let head = heads.entry(id).or_default();
        (head.last, head.sum) = (head.last.max(revision), head.sum.wrapping_add(revision));
    }
    for (id, head) in heads {
        table.insert(id, head.encode(id))?;
    }
    transaction.delete_table(FLOORS)?;
    Ok(())
}

pub(super) fn read(
    transaction: &ReadTransaction,
    tenant: Uuid,
    mut selection: Selection,
) -> Result<Result<Loaded, LogError>, redb::Error> {
    let (id, mut records, mut sum) = (tenant.as_u128(), Vec::new(), 0_u64);
    let head = Head::read(&transaction.open_table(HEADS)?, id)?;
    let damaged = |what: String| Ok(Err(LogError::Damaged(what)));
    for entry in transaction.open_table(RECORDS)?.range((id, selection.after.0 + 1)..=(id, u64::MAX))? {
        let (key, bytes) = entry?;
        let (owner, revision) = key.value();
        if revision > head.last && head.has_leftovers {
            break;
        }
        let is_in_place = owner == id && revision <= head.last;
        let Some(record) = Record::decode(Revision(revision), bytes.value()).filter(|_| is_in_place) else {
            return damaged(format!("record {revision} of {tenant} fails its checksum"));
        };
        sum = sum.wrapping_add(revision);
        if let Err(error) = selection.take(record, &mut records) {
            return Ok(Err(error));
        }
    }
    if selection.after == Revision::ZERO && sum != head.sum {
        return damaged(format!("records of {tenant} are missing"));
    }
    Ok(Ok(Loaded { floor: Revision(head.floor), records, ..Loaded::default() }))
}

/// A tenant whose head is damaged is listed with no note, so that loading it reports the damage.
pub(super) fn inventory(transaction: &ReadTransaction) -> Result<Inventory, redb::Error> {
    let (notes, mut inventory) = (transaction.open_table(NOTES)?, Inventory::new());
    for entry in transaction.open_table(HEADS)?.iter()? {
        let (id, head) = entry?;
        let (id, last) = (id.value(), Head::decode(id.value(), head.value()).map(|head| head.last));
        if last != Some(0) {
            let note = notes.get(id)?.zip(last).and_then(|(note, last)| Note::text_at(note.value(), Revision(last)));
            inventory.insert(Uuid::from_u128(id), note);
        }
    }
    Ok(inventory)
}

pub(super) fn with_leftovers(transaction: &ReadTransaction) -> Result<Vec<Uuid>, redb::Error> {
    let mut tenants = Vec::new();
    for entry in transaction.open_table(HEADS)?.iter()? {
        let (id, head) = entry?;
        if Head::decode(id.value(), head.value()).is_some_and(|head| head.has_leftovers) {
            tenants.push(Uuid::from_u128(id.value()));
        }
    }
    Ok(tenants)
}

pub(super) fn has_replaced(transaction: &ReadTransaction) -> Result<bool, redb::Error> {
    Ok(transaction.open_table(REPLACED)?.get(())?.is_some())
}
