//! The thread that commits.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use redb::{ReadableTable, WriteTransaction};

use super::Shared;
use super::file::RETRY_INTERVAL;
use super::maintenance::{self, Slack, WAIT_FOR_READERS};
use super::queue::Chore;
use super::tables::{self, COMMITS};
use super::task::{COMMIT_BYTES, GroupCommit, Task, Turn, Work};
use crate::store::log::LogError;
use crate::store::log::receipt::{RECEIPT_FILE, Receipt};
use crate::store::log::reserve::Reserve;

const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);
/// After a crash redb reads the whole file, unless the last commit was a checkpoint, which takes a second sync. Every
/// commit is one in a file too long to read in about a second. In a shorter one, only the commit that follows a pause.
const ALWAYS_CHECKPOINT_BYTES: u64 = 1 << 30;
/// redb doubles the file when it needs room. After this long without a commit, a larger file is trimmed.
const TRIM_PAUSE: Duration = Duration::from_secs(2);
const LEAST_TRIMMED_BYTES: u64 = 16 << 20;
/// The room that a commit needs beside its records.
const COMMIT_OVERHEAD: u64 = 256 << 10;

pub(super) struct Writer {
    shared: Arc<Shared>,
    path: Option<PathBuf>,
    receipt: Receipt,
    reserve: Reserve,
    slack: Slack,
    /// The file's length at the last upkeep.
    length: u64,
    last_failure: Option<(Instant, LogError)>,
    /// The least length that the file has had since it was last trimmed.
    trimmed_length: u64,
    committed_at: Instant,
    is_checkpointed: bool,
    may_have_leftovers: bool,
}

impl Writer {
    pub fn open(
        shared: Arc<Shared>,
        path: Option<PathBuf>,
        receipt: Receipt,
        reserve: Reserve,
    ) -> Result<Self, LogError> {
        let mut writer = Self {
            shared,
            path,
            receipt,
            reserve,
            slack: Slack::default(),
            length: 0,
            last_failure: None,
            trimmed_length: 0,
            committed_at: Instant::now(),
            is_checkpointed: true,
            may_have_leftovers: true,
        };
        let prepared =
            writer.transact(true, |transaction| tables::prepare(transaction).and_then(|()| Slack::read(transaction)));
        writer.slack = prepared.inspect_err(|_| writer.shared.file.close())?;
        writer.measure();
        Ok(writer)
    }

    pub fn run(mut self) {
        let mut next_upkeep = Instant::now();
        loop {
            if next_upkeep <= Instant::now() {
                self.upkeep();
                next_upkeep = Instant::now() + UPKEEP_INTERVAL;
            }
            let (turns, chore) = self.shared.queue.take(next_upkeep);
            self.commit(turns);
            match chore {
                None => {}
                Some(Chore::Scrub(done)) => done(self.scrub()),
                Some(Chore::Close(done)) => {
                    self.reserve.make_room(COMMIT_OVERHEAD);
                    self.shared.file.close();
                    drop(self);
                    return done(Ok(()));
                }
            }
        }
    }

    fn commit(&mut self, mut turns: Vec<Turn>) {
        let works = || turns.iter().flat_map(|turn| &turn.tasks).map(|task| &task.work).filter(|work| work.writes());
        if works().next().is_none() {
            turns.iter_mut().for_each(|turn| turn.finished = turn.tasks.len());
        } else {
            // redb rounds a large record up to a power of two.
            self.reserve.make_room(COMMIT_OVERHEAD + 2 * works().map(Work::bytes).sum::<u64>().min(2 * COMMIT_BYTES));
            self.write(&mut turns);
        }
        for turn in &mut turns {
            for Task { work, done } in turn.tasks.drain(..turn.finished) {
                done(match (work, &self.last_failure) {
                    (Work::Refuse(LogError::Fenced), Some((_, cause))) => Err(cause.clone()),
                    (Work::Refuse(cause), _) => Err(cause),
                    _ => Ok(()),
                });
            }
            if turn.needs_sweep {
                self.shared.queue.sweep(turn.tenant);
            }
        }
        self.shared.queue.put_back(turns);
    }

    fn write(&mut self, turns: &mut [Turn]) {
        let (is_full, mut slack) = (self.shared.is_full.load(Ordering::Relaxed), self.slack);
        let written = self.transact(self.length >= ALWAYS_CHECKPOINT_BYTES, |transaction| {
            let mut commit = GroupCommit::new(transaction, is_full)?;
            turns.iter_mut().try_for_each(|turn| commit.serve(turn))?;
            slack.count(transaction, commit.turnover)
        });
        match written {
            Ok(()) => {
                self.slack = slack;
                let refused = turns.iter_mut().filter(|turn| turn.is_refused);
                refused.for_each(|turn| self.shared.queue.fail(turn, turn.finished, &LogError::Full));
            }
            Err(cause) => turns.iter_mut().for_each(|turn| self.shared.queue.fail(turn, 0, &cause)),
        }
        self.report_room();
    }

    fn transact<T>(
        &mut self,
        is_checkpoint: bool,
        work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, LogError> {
        if let Some((_, cause)) = self.last_failure.as_ref().filter(|(at, _)| at.elapsed() < RETRY_INTERVAL) {
            return Err(cause.clone());
        }
        let acknowledged = self.receipt.commit();
        let committed = self.shared.file.write(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_quick_repair(is_checkpoint);
            let commit = count_commit(&transaction, acknowledged)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok((commit, value))
        });
        let (commit, value) = committed.inspect_err(|cause| self.note_failure(cause))?;
        self.receipt.record(commit);
        (self.last_failure, self.committed_at, self.is_checkpointed) = (None, Instant::now(), is_checkpoint);
        Ok(value)
    }

    fn note_failure(&mut self, cause: &LogError) {
        // Until the log has started, its caller reports the failure.
        if self.length > 0 {
            tracing::error!("{cause}");
        }
        if *cause == LogError::Full {
            self.reserve.give_up(u64::MAX);
        }
        (self.last_failure, self.may_have_leftovers) = (Some((Instant::now(), cause.clone())), true);
    }

    fn upkeep(&mut self) {
        if std::mem::take(&mut self.may_have_leftovers) {
            let tenants = self.shared.file.read(tables::with_leftovers).unwrap_or_default();
            tenants.into_iter().for_each(|tenant| self.shared.queue.sweep(tenant));
        }
        self.shrink();
        let pause = self.committed_at.elapsed();
        if pause >= UPKEEP_INTERVAL && !std::mem::replace(&mut self.is_checkpointed, true) {
            self.reserve.make_room(COMMIT_OVERHEAD);
            // A failure is logged, and costs only time at the next start.
            let _ = self.transact(true, |_| Ok(()));
        }
        let has_grown = self.length > self.trimmed_length.max(LEAST_TRIMMED_BYTES);
        let is_trimmed = pause >= TRIM_PAUSE && has_grown && self.shared.file.trim(WAIT_FOR_READERS);
        self.measure();
        self.trimmed_length = if is_trimmed { self.length } else { self.trimmed_length.min(self.length) };
    }

    fn measure(&mut self) {
        self.length = self.path.as_ref().and_then(|path| path.metadata().ok()).map_or(0, |file| file.len());
        self.reserve.refill();
        self.report_room();
    }

    fn report_room(&self) {
        let is_full = self.reserve.is_short(self.slack.bytes());
        if !self.shared.is_full.swap(is_full, Ordering::Relaxed) && is_full {
            tracing::warn!("the disk is nearly full, so writes that add data are refused until there is room");
        }
    }

    fn shrink(&mut self) {
        let is_urgent = self.reserve.is_depleted();
        if !self.slack.is_worth_shrinking(self.length, is_urgent) || !(is_urgent || self.shared.queue.is_empty()) {
            return;
        }
        self.reserve.make_room(COMMIT_BYTES);
        match maintenance::shrink(&self.shared.file, self.length, is_urgent) {
            None => {}
            Some(Ok(false)) => self.slack.mark_checked(),
            Some(Ok(true)) => {
                let mut slack = self.slack.emptied();
                let _ = self.transact(true, |transaction| slack.count(transaction, Default::default()));
                self.slack = slack;
            }
            Some(Err(cause)) => {
                self.slack.mark_checked();
                self.note_failure(&cause);
            }
        }
    }

    fn scrub(&mut self) -> Result<(), LogError> {
        let Some(path) = &self.path else { return Ok(()) };
        if maintenance::scrub(&self.shared.file, path)? {
            self.slack = Slack::default();
        }
        Ok(())
    }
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
