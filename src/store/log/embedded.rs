//! The log in one redb file. One thread writes whatever has queued up in one transaction, so all tenants share a sync.

mod maintenance;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use tokio::sync::oneshot;
use uuid::Uuid;

use self::maintenance::Turnover;
use super::receipt::{RECEIPT_FILE, Receipt};
use super::{Batch, Done, Epoch, Inventory, Loaded, Log, LogError, Note, Record, Selection};
use crate::store::Revision;

/// The file name of the new log while the records are copied into it.
pub(super) const COPY_FILE: &str = "log.redb.copy";

const RECORDS: TableDefinition<(u128, u64), &[u8]> = TableDefinition::new("records");
const FLOORS: TableDefinition<u128, u64> = TableDefinition::new("floors");
const NOTES: TableDefinition<u128, &[u8]> = TableDefinition::new("notes");
/// How many commits the log has had.
const COMMITS: TableDefinition<(), u64> = TableDefinition::new("commits");
/// Has an entry from when a record is replaced until the file is scrubbed.
const REPLACED: TableDefinition<(), ()> = TableDefinition::new("replaced");

/// Readers are served from memory, so the cache only has to hold the pages that one commit touches.
const CACHE_BYTES: usize = 8 << 20;
const MAX_WRITES_PER_COMMIT: usize = 1024;
/// Opening reads the whole file, so while it keeps failing it is tried no more often than this.
const REOPEN_INTERVAL: Duration = Duration::from_millis(250);

/// Opens the database: at the start, and again after each failure, as redb requires.
pub type Opener = Box<dyn FnMut(&redb::Builder) -> Result<Database, redb::DatabaseError> + Send>;

/// A write that can share a transaction with others.
enum Mutation {
    Append(Batch),
    Remove(Uuid),
    Note(Uuid, Note),
}

enum Job {
    Mutation(Mutation, Done),
    Load(Uuid, Selection, oneshot::Sender<Result<Loaded, LogError>>),
    Peek(Uuid, Selection, oneshot::Sender<Result<Loaded, LogError>>),
    Release(Uuid, oneshot::Sender<Result<(), LogError>>),
    Inventory(oneshot::Sender<Result<Inventory, LogError>>),
    Scrub(oneshot::Sender<Result<(), LogError>>),
    Close(oneshot::Sender<()>),
}

pub struct EmbeddedLog {
    jobs: mpsc::Sender<Job>,
}

impl EmbeddedLog {
    /// Opens and checks the database, which blocks, and starts the writing thread.
    pub fn start(opener: Opener) -> Result<Self, LogError> {
        Self::start_against(None, Receipt::default(), opener)
    }

    /// Like [`Self::start`], but refuses a database that lacks commits which the receipt says were acknowledged.
    pub(super) fn start_against(file: Option<PathBuf>, receipt: Receipt, opener: Opener) -> Result<Self, LogError> {
        let mut writer = Writer {
            opener,
            file,
            receipt,
            database: None,
            last_failure: None,
            slack: 0,
            epochs: HashMap::new(),
            last_epoch: 0,
        };
        writer.transact(|transaction| {
            transaction.open_table(RECORDS)?;
            transaction.open_table(FLOORS)?;
            transaction.open_table(NOTES)?;
            transaction.open_table(REPLACED)?;
            Ok(())
        })?;
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("lodger-log".into()).spawn(move || writer.run(&queue));
        thread.map_err(|error| LogError::Failed(error.to_string()))?;
        Ok(Self { jobs })
    }

    fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(oneshot::Sender<Result<T, LogError>>) -> Job,
    ) -> BoxFuture<'static, Result<T, LogError>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(job(reply));
        answer.map(|answer| answer.unwrap_or(Err(LogError::Closed))).boxed()
    }
}

impl Log for EmbeddedLog {
    fn load(&self, tenant: Uuid, selection: Selection) -> BoxFuture<'static, Result<Loaded, LogError>> {
        self.ask(|reply| Job::Load(tenant, selection, reply))
    }

    fn peek(&self, tenant: Uuid, selection: Selection) -> BoxFuture<'static, Result<Loaded, LogError>> {
        self.ask(|reply| Job::Peek(tenant, selection, reply))
    }

    fn release(&self, tenant: Uuid, note: Option<Note>) -> BoxFuture<'static, Result<(), LogError>> {
        self.ask(|reply| match note {
            Some(note) => Job::Mutation(Mutation::Note(tenant, note), Box::new(move |result| drop(reply.send(result)))),
            None => Job::Release(tenant, reply),
        })
    }

    fn inventory(&self) -> BoxFuture<'static, Result<Inventory, LogError>> {
        self.ask(Job::Inventory)
    }

    fn takes_compressed(&self) -> bool {
        true
    }

    fn scrub(&self) -> BoxFuture<'static, Result<(), LogError>> {
        self.ask(Job::Scrub)
    }

    fn append(&self, batch: Batch, done: Done) {
        let _ = self.jobs.send(Job::Mutation(Mutation::Append(batch), done));
    }

    fn remove(&self, tenant: Uuid) -> BoxFuture<'static, Result<(), LogError>> {
        self.ask(|reply| Job::Mutation(Mutation::Remove(tenant), Box::new(move |result| drop(reply.send(result)))))
    }

    fn close(&self) -> BoxFuture<'static, ()> {
        let (reply, closed) = oneshot::channel();
        let _ = self.jobs.send(Job::Close(reply));
        closed.map(drop).boxed()
    }
}

struct Writer {
    opener: Opener,
    file: Option<PathBuf>,
    receipt: Receipt,
    database: Option<Database>,
    last_failure: Option<(Instant, LogError)>,
    /// The bytes that removed records have freed and later records have not reused.
    slack: u64,
    /// The data folder admits one process, so epochs need not outlive it.
    epochs: HashMap<Uuid, Epoch>,
    last_epoch: u64,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        let mut writes = Vec::new();
        loop {
            let job = if writes.is_empty() { queue.recv().ok() } else { queue.try_recv().ok() };
            match job {
                None if writes.is_empty() => return,
                Some(Job::Mutation(write, done)) if writes.len() < MAX_WRITES_PER_COMMIT => {
                    writes.push((write, done));
                    continue;
                }
                _ => self.commit(std::mem::take(&mut writes)),
            }
            match job {
                None => {}
                Some(Job::Mutation(write, done)) => writes.push((write, done)),
                Some(Job::Load(tenant, selection, reply)) => drop(reply.send(self.load(tenant, selection))),
                Some(Job::Peek(tenant, selection, reply)) => drop(reply.send(self.read(tenant, selection))),
                Some(Job::Release(tenant, reply)) => {
                    self.epochs.remove(&tenant);
                    let _ = reply.send(Ok(()));
                }
                Some(Job::Inventory(reply)) => drop(reply.send(self.with_database(|database| inventory(database)))),
                Some(Job::Scrub(reply)) => drop(reply.send(self.scrub())),
                Some(Job::Close(reply)) => {
                    drop(self);
                    let _ = reply.send(());
                    return;
                }
            }
        }
    }

    fn commit(&mut self, writes: Vec<(Mutation, Done)>) {
        let (accepted, fenced): (Vec<_>, Vec<_>) = writes.into_iter().partition(|(write, _)| match write {
            Mutation::Append(batch) => self.epochs.get(&batch.tenant) == Some(&batch.epoch),
            Mutation::Remove(tenant) | Mutation::Note(tenant, _) => {
                self.epochs.remove(tenant);
                true
            }
        });
        let mut turnover = None;
        if !accepted.is_empty() {
            let result = self.transact(|transaction| apply(transaction, accepted.iter().map(|(write, _)| write)));
            for (write, done) in accepted {
                if let (Mutation::Append(batch), Err(_)) = (&write, &result) {
                    self.epochs.remove(&batch.tenant);
                }
                done(result.clone().map(drop));
            }
            turnover = result.ok();
        }
        for (_, done) in fenced {
            done(Err(self.last_failure.as_ref().map_or(LogError::Fenced, |(_, cause)| cause.clone())));
        }
        turnover.into_iter().for_each(|turnover| self.shrink_after(turnover));
    }

    fn load(&mut self, tenant: Uuid, selection: Selection) -> Result<Loaded, LogError> {
        let loaded = self.read(tenant, selection)?;
        self.last_epoch += 1;
        self.epochs.insert(tenant, Epoch(self.last_epoch));
        Ok(Loaded { epoch: Epoch(self.last_epoch), ..loaded })
    }

    fn read(&mut self, tenant: Uuid, mut selection: Selection) -> Result<Loaded, LogError> {
        let id = tenant.as_u128();
        self.with_database(|database| {
            let (transaction, mut records) = (database.begin_read()?, Vec::new());
            let floor = transaction.open_table(FLOORS)?.get(id)?.map_or(0, |floor| floor.value());
            for entry in transaction.open_table(RECORDS)?.range((id, selection.after.0 + 1)..=(id, u64::MAX))? {
                let (key, bytes) = entry?;
                let revision = Revision(key.value().1);
                let damaged = || LogError::Damaged(format!("record {revision} of {tenant} fails its checksum"));
                let record = Record::decode(revision, bytes.value()).ok_or_else(damaged);
                if let Err(error) = record.and_then(|record| selection.take(record, &mut records)) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(Loaded { floor: Revision(floor), records, ..Loaded::default() }))
        })?
    }

    fn transact<T>(&mut self, work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>) -> Result<T, LogError> {
        let acknowledged = self.receipt.commit();
        let (commit, value) = self.with_database(|database| {
            let transaction = database.begin_write()?;
            let commit = count_commit(&transaction, acknowledged)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok((commit, value))
        })?;
        self.receipt.record(commit);
        Ok(value)
    }

    fn with_database<T>(&mut self, work: impl FnOnce(&mut Database) -> Result<T, redb::Error>) -> Result<T, LogError> {
        if let Some((_, cause)) = self.last_failure.as_ref().filter(|(at, _)| at.elapsed() < REOPEN_INTERVAL) {
            return Err(cause.clone());
        }
        let opened = self.database.take().map_or_else(
            || (self.opener)(redb::Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true)),
            Ok,
        );
        let result = opened.map_err(redb::Error::from).and_then(|mut database| {
            let value = work(&mut database)?;
            self.database = Some(database);
            Ok(value)
        });
        let result = result.map_err(classify);
        self.last_failure = result.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        // Until the log has started, its caller reports the failure.
        result.inspect_err(|cause| {
            if self.last_epoch > 0 {
                tracing::error!("{cause}");
            }
        })
    }
}

fn inventory(database: &Database) -> Result<Inventory, redb::Error> {
    let (transaction, mut last) = (database.begin_read()?, HashMap::new());
    let (records, notes) = (transaction.open_table(RECORDS)?, transaction.open_table(NOTES)?);
    for entry in transaction.open_table(FLOORS)?.iter()? {
        let (id, floor) = entry?;
        last.insert(id.value(), floor.value());
    }
    let mut newest = records.last()?.map(|(key, _)| key.value());
    while let Some((id, revision)) = newest {
        last.entry(id).and_modify(|floor| *floor = revision.max(*floor)).or_insert(revision);
        newest = records.range(..(id, 0))?.next_back().transpose()?.map(|(key, _)| key.value());
    }
    let with_note = |(id, last)| {
        Ok((Uuid::from_u128(id), notes.get(id)?.and_then(|note| Note::text_at(note.value(), Revision(last)))))
    };
    last.into_iter().map(with_note).collect()
}

/// Numbers a commit, unless the log has lost some that were acknowledged.
fn count_commit(transaction: &WriteTransaction, acknowledged: u64) -> Result<u64, redb::Error> {
    let mut commits = transaction.open_table(COMMITS)?;
    let held = commits.get(())?.map_or(0, |count| count.value());
    if held < acknowledged {
        return Err(redb::Error::Corrupted(format!(
            "it holds {held} of {acknowledged} acknowledged commits; to accept that loss, remove the file `{RECEIPT_FILE}`"
        )));
    }
    commits.insert((), held + 1)?;
    Ok(held + 1)
}

fn apply<'a>(
    transaction: &WriteTransaction,
    writes: impl Iterator<Item = &'a Mutation>,
) -> Result<Turnover, redb::Error> {
    let mut records = transaction.open_table(RECORDS)?;
    let (mut bytes, mut turnover) = (Vec::new(), Turnover::default());
    for write in writes {
        let batch = match write {
            Mutation::Append(batch) => batch,
            Mutation::Remove(tenant) => {
                let id = tenant.as_u128();
                records.retain_in((id, 0)..=(id, u64::MAX), |_, record| {
                    turnover.removed += record.len() as u64;
                    false
                })?;
                transaction.open_table(FLOORS)?.remove(id)?;
                transaction.open_table(NOTES)?.remove(id)?;
                continue;
            }
            Mutation::Note(tenant, note) => {
                transaction.open_table(NOTES)?.insert(tenant.as_u128(), note.encode().as_slice())?;
                continue;
            }
        };
        let id = batch.tenant.as_u128();
        for record in &batch.records {
            record.encode(&mut bytes).ok_or(redb::Error::ValueTooLarge(record.key.path().len()))?;
            turnover.added += bytes.len() as u64;
            if records.insert((id, record.revision.0), bytes.as_slice())?.is_some() {
                transaction.open_table(REPLACED)?.insert((), ())?;
            }
        }
        if let Some(compaction) = &batch.compaction {
            for revision in &compaction.obsolete {
                turnover.removed += records.remove((id, revision.0))?.map_or(0, |record| record.value().len() as u64);
            }
            transaction.open_table(FLOORS)?.insert(id, compaction.floor.0)?;
        }
    }
    Ok(turnover)
}

fn classify(error: redb::Error) -> LogError {
    match error {
        redb::Error::Io(io) => match io.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => LogError::Full,
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => LogError::Damaged(io.to_string()),
            _ => LogError::Failed(io.to_string()),
        },
        redb::Error::Corrupted(detail) => LogError::Damaged(detail),
        other => LogError::Failed(other.to_string()),
    }
}
