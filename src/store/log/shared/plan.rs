//! Turns a tenant's batches into transactions that etcd's default limits allow, and etcd's entries back into records.
//!
//! A commit can be larger than one transaction. So records count only up to the revision in the tenant's head, which is
//! written after them, and removals come after the head has raised the floor.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
use prost::Message;
use uuid::Uuid;

use crate::store::Revision;
use crate::store::etcd::Layout;
use crate::store::etcd::wire::{KeyRange, KeyValue, RequestOp};
use crate::store::log::{Batch, LogError, Record};

/// etcd takes 128 operations and 1.5 MiB in a request.
const MAX_OPERATIONS: usize = 120;
const MAX_TRANSACTION_BYTES: usize = 1200 << 10;
/// The rest of a longer record is its tail, which has its own key that ends in the record's checksum. That lets a
/// record be replaced in one step.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// The last revision and the floor of a tenant's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogHead {
    pub last: Revision,
    pub floor: Revision,
}

impl LogHead {
    pub fn read(entries: &[KeyValue]) -> Result<Self, LogError> {
        let Some(entry) = entries.first() else { return Ok(Self::default()) };
        let ([last, floor], []) = entry.value.as_chunks() else { return Err(damaged(entry)) };
        Ok(Self { last: Revision(u64::from_be_bytes(*last)), floor: Revision(u64::from_be_bytes(*floor)) })
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(16);
        bytes.put_u64(self.last.0);
        bytes.put_u64(self.floor.0);
        bytes
    }
}

/// The transactions that write some batches. Each is encoded when it is needed, so a large batch is never copied whole.
pub struct Plan<'a> {
    layout: &'a Layout,
    tenant: Uuid,
    records: std::vec::IntoIter<&'a Record>,
    /// The operations that follow the records.
    closing: Vec<RequestOp>,
    ready: VecDeque<RequestOp>,
    /// The head after the last transaction.
    pub head: LogHead,
}

impl<'a> Plan<'a> {
    pub fn new(layout: &'a Layout, tenant: Uuid, mut head: LogHead, batches: &[&'a Batch]) -> Self {
        let records: Vec<_> = batches.iter().flat_map(|batch| &batch.records).collect();
        let replaces = records.iter().any(|record| record.revision <= head.last);
        let ready = replaces.then(|| RequestOp::delete(KeyRange::one(layout.note(tenant)))).into_iter().collect();
        head.last = records.iter().map(|record| record.revision).fold(head.last, Revision::max);
        let mut obsolete = Vec::<std::ops::Range<u64>>::new();
        for compaction in batches.iter().filter_map(|batch| batch.compaction.as_ref()) {
            head.floor = head.floor.max(compaction.floor);
            // The given order is kept: a deletion record must not be removed before the record that it hides.
            for Revision(revision) in &compaction.obsolete {
                match obsolete.last_mut() {
                    Some(run) if run.end == *revision => run.end += 1,
                    _ => obsolete.push(*revision..revision + 1),
                }
            }
        }
        let mut closing = vec![RequestOp::put(layout.head(tenant), head.bytes())];
        closing.extend(obsolete.into_iter().map(|run| RequestOp::delete(layout.records(tenant, run))));
        Self { layout, tenant, records: records.into_iter(), closing, ready, head }
    }

    pub fn next_transaction(&mut self) -> Result<Option<Vec<RequestOp>>, LogError> {
        let (mut operations, mut bytes) = (Vec::new(), 0);
        while operations.len() < MAX_OPERATIONS {
            if self.ready.is_empty() {
                match self.records.next() {
                    Some(record) => write(self.layout.record(self.tenant, record.revision), record, &mut self.ready)?,
                    None => self.ready.extend(self.closing.drain(..)),
                }
            }
            bytes += self.ready.front().map_or(0, Message::encoded_len);
            let fits = operations.is_empty() || bytes <= MAX_TRANSACTION_BYTES;
            let Some(operation) = self.ready.pop_front_if(|_| fits) else { break };
            operations.push(operation);
        }
        Ok(Some(operations).filter(|operations| !operations.is_empty()))
    }
}

fn write(key: String, record: &Record, operations: &mut VecDeque<RequestOp>) -> Result<(), LogError> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes).ok_or_else(|| LogError::Failed("a key is too long".to_owned()))?;
    let mut bytes = Bytes::from(bytes);
    if bytes.len() <= MAX_VALUE_BYTES {
        operations.push_back(RequestOp::put(key, bytes));
        return Ok(());
    }
    let tail = format!("{key}{}", tail_suffix(&bytes));
    operations.extend([
        RequestOp::put(tail.clone(), bytes.split_off(MAX_VALUE_BYTES)),
        RequestOp::put(key.clone(), bytes),
        RequestOp::delete(KeyRange::between(format!("{key}-"), tail.clone())),
        RequestOp::delete(KeyRange::between(format!("{tail}\0"), format!("{key}."))),
    ]);
    Ok(())
}

fn tail_suffix(record: &[u8]) -> String {
    format!("-{:08x}", record.first_chunk().copied().map_or(0, u32::from_be_bytes))
}

/// `entries` are in the order of their keys.
pub fn records(entries: &[KeyValue]) -> Result<Vec<Record>, LogError> {
    let record = |group: &[KeyValue]| {
        let (entry, tails) = group.split_first()?;
        let revision = u64::from_str_radix(str::from_utf8(entry.key.last_chunk::<16>()?).ok()?, 16).ok()?;
        match tails.iter().find(|tail| tail.key.ends_with(tail_suffix(&entry.value).as_bytes())) {
            Some(tail) => Record::decode(Revision(revision), &[&entry.value[..], &tail.value].concat()),
            None => Record::decode(Revision(revision), &entry.value),
        }
    };
    entries.chunk_by(|_, next| is_tail(next)).map(|group| record(group).ok_or_else(|| damaged(&group[0]))).collect()
}

/// Where the last record begins, whose tail may be on the next page.
pub fn start_of_last_record(entries: &[KeyValue]) -> usize {
    entries.iter().rposition(|entry| !is_tail(entry)).unwrap_or(0)
}

fn is_tail(entry: &KeyValue) -> bool {
    entry.key.last_chunk::<9>().is_some_and(|suffix| suffix[0] == b'-')
}

fn damaged(entry: &KeyValue) -> LogError {
    LogError::Damaged(format!("{} in etcd is unreadable", String::from_utf8_lossy(&entry.key)))
}
