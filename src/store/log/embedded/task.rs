//! One tenant's queued work, and how much of it a commit takes. A large task goes on in the next commit.

use std::collections::VecDeque;

use redb::{ReadableTable, Table, WriteTransaction};
use uuid::Uuid;

use super::tables::{HEADS, Head, NOTES, RECORDS, REPLACED, StoredHead};
use crate::store::log::{Batch, Done, LogError, Note};

/// What one tenant may add to a commit. Its last record can exceed this.
const SHARE_BYTES: u64 = 1 << 20;
/// Once a commit is this large it takes only small tasks, and at twice this size none.
pub(super) const COMMIT_BYTES: u64 = 2 << 20;
const SMALL_BYTES: u64 = 32 << 10;
/// What adding or removing an entry counts as, beside its bytes.
const ENTRY_BYTES: u64 = 256;

pub(super) struct Task {
    pub work: Work,
    pub done: Done,
}

pub(super) enum Work {
    Append(Append),
    /// Takes effect in one commit, and leaves the records of a large tenant to a sweep.
    Remove,
    /// Removes the records that do not count.
    Sweep,
    Note(Note),
    /// Only waits for the tasks before it.
    Settle,
    Refuse(LogError),
}

impl Work {
    pub fn writes(&self) -> bool {
        !matches!(self, Self::Settle | Self::Refuse(_))
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::Append(append) => append.bytes,
            Self::Sweep => SHARE_BYTES,
            _ => ENTRY_BYTES,
        }
    }
}

/// A batch, and how far it has been written.
pub(super) struct Append {
    pub batch: Batch,
    bytes: u64,
    written: usize,
    compacted: usize,
    /// The last revision and the sum of those that are written but do not count yet.
    staged: (u64, u64),
}

impl From<Batch> for Append {
    fn from(batch: Batch) -> Self {
        let bytes = batch.bytes() + batch.records.len() as u64 * ENTRY_BYTES;
        Self { batch, bytes, written: 0, compacted: 0, staged: (0, 0) }
    }
}

/// A tenant's tasks while the writer has them.
pub(super) struct Turn {
    pub tenant: Uuid,
    pub tasks: VecDeque<Task>,
    /// How many of the tasks this commit finishes.
    pub finished: usize,
    pub was_served: bool,
    pub needs_sweep: bool,
    /// The disk has no room for the first unfinished task.
    pub is_refused: bool,
}

/// The bytes of the records that one commit added and removed.
#[derive(Clone, Copy, Default)]
pub(super) struct Turnover {
    pub added: u64,
    pub removed: u64,
}

/// The commit that is being put together.
pub(super) struct GroupCommit<'a> {
    transaction: &'a WriteTransaction,
    records: Table<'a, (u128, u64), &'static [u8]>,
    heads: Table<'a, u128, StoredHead>,
    is_disk_full: bool,
    buffer: Vec<u8>,
    spent: u64,
    /// The value of `spent` at which the current turn ends.
    share_end: u64,
    pub turnover: Turnover,
}

impl<'a> GroupCommit<'a> {
    pub fn new(transaction: &'a WriteTransaction, is_disk_full: bool) -> Result<Self, redb::Error> {
        let (records, heads) = (transaction.open_table(RECORDS)?, transaction.open_table(HEADS)?);
        let (buffer, turnover) = (Vec::new(), Turnover::default());
        Ok(Self { transaction, records, heads, is_disk_full, buffer, spent: 0, share_end: 0, turnover })
    }

    /// Adds the tenant's share, if there is room for it.
    pub fn serve(&mut self, turn: &mut Turn) -> Result<(), redb::Error> {
        let (id, takes_large) = (turn.tenant.as_u128(), self.spent < COMMIT_BYTES);
        self.share_end = self.spent + if takes_large { SHARE_BYTES } else { SMALL_BYTES };
        let mut changed_head = None;
        for Task { work, .. } in &mut turn.tasks {
            let fits = takes_large || (work.bytes() <= SMALL_BYTES && self.spent < 2 * COMMIT_BYTES);
            if work.writes() && !(fits && self.has_share()) {
                break;
            }
            turn.was_served = true;
            let head = |heads: &Table<u128, StoredHead>| changed_head.map_or_else(|| Head::read(heads, id), Ok);
            let is_finished = match work {
                Work::Append(append) => {
                    let head = head(&self.heads)?;
                    if self.is_disk_full && append.batch.is_bulk_above(head.last) {
                        (turn.is_refused, turn.needs_sweep) = (true, true);
                        break;
                    }
                    self.append(id, changed_head.insert(head), append)?
                }
                Work::Remove => {
                    self.transaction.open_table(NOTES)?.remove(id)?;
                    let head = changed_head.insert(Head { has_leftovers: true, ..Head::default() });
                    turn.needs_sweep |= !self.sweep(id, head)?;
                    true
                }
                Work::Sweep => {
                    let head = head(&self.heads)?;
                    self.sweep(id, changed_head.insert(head))?
                }
                Work::Note(note) => {
                    self.transaction.open_table(NOTES)?.insert(id, note.encode().as_slice())?;
                    self.spent += ENTRY_BYTES + note.text.len() as u64;
                    true
                }
                Work::Settle | Work::Refuse(_) => true,
            };
            if !is_finished {
                break;
            }
            turn.finished += 1;
        }
        match changed_head {
            Some(head) if head == Head::default() => drop(self.heads.remove(id)?),
            Some(head) => drop(self.heads.insert(id, head.encode(id))?),
            None => {}
        }
        Ok(())
    }

    fn has_share(&self) -> bool {
        self.spent < self.share_end
    }

    /// Records count from when the last of them is written, and obsolete ones are removed only after that.
    fn append(&mut self, id: u128, head: &mut Head, append: &mut Append) -> Result<bool, redb::Error> {
        let Append { batch, written, compacted, staged: (last, sum), .. } = append;
        if *written == 0 && !self.sweep(id, head)? {
            return Ok(false);
        }
        for record in &batch.records[*written..] {
            if !self.has_share() {
                head.has_leftovers = true;
                return Ok(false);
            }
            record.encode(&mut self.buffer).ok_or(redb::Error::ValueTooLarge(record.key.path().len()))?;
            let (revision, bytes) = (record.revision.0, self.buffer.len() as u64);
            let replaced = self.records.insert((id, revision), self.buffer.as_slice())?.map(|old| old.value().len());
            if let Some(replaced) = replaced {
                self.turnover.removed += replaced as u64;
                self.transaction.open_table(REPLACED)?.insert((), ())?;
                self.transaction.open_table(NOTES)?.remove(id)?;
            } else if revision <= head.last {
                head.sum = head.sum.wrapping_add(revision);
            } else {
                (*last, *sum) = (revision.max(*last), sum.wrapping_add(revision));
            }
            self.turnover.added += bytes;
            self.spent += ENTRY_BYTES + bytes;
            *written += 1;
        }
        let floor = batch.compaction.as_ref().map_or(head.floor, |compaction| compaction.floor.0);
        let sum = head.sum.wrapping_add(std::mem::take(sum));
        *head = Head { last: head.last.max(*last).max(floor), floor, sum, has_leftovers: false };
        let obsolete = batch.compaction.as_ref().map_or(&[][..], |compaction| &compaction.obsolete);
        for revision in &obsolete[*compacted..] {
            if !self.has_share() {
                return Ok(false);
            }
            if self.remove(id, revision.0)? {
                head.sum = head.sum.wrapping_sub(revision.0);
            }
            *compacted += 1;
        }
        Ok(true)
    }

    fn sweep(&mut self, id: u128, head: &mut Head) -> Result<bool, redb::Error> {
        while head.has_leftovers && self.has_share() {
            let leftovers = (id, head.last + 1)..=(id, u64::MAX);
            let next = self.records.range(leftovers)?.next().transpose()?.map(|(key, _)| key.value().1);
            head.has_leftovers = next.map_or(Ok(false), |revision| self.remove(id, revision))?;
        }
        Ok(!head.has_leftovers)
    }

    /// A removed record is read but not written, so its bytes count for less.
    fn remove(&mut self, id: u128, revision: u64) -> Result<bool, redb::Error> {
        let bytes = self.records.remove((id, revision))?.map(|record| record.value().len() as u64);
        self.turnover.removed += bytes.unwrap_or(0);
        self.spent += ENTRY_BYTES + bytes.unwrap_or(0) / 4;
        Ok(bytes.is_some())
    }
}
