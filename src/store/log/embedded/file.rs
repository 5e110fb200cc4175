//! The open database, which the writer and the readers share. It is opened again after a failure, as redb requires.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use redb::{Database, ReadTransaction, ReadableDatabase};

use crate::store::log::LogError;

/// Loaded tenants are served from memory, so the cache only has to hold the pages that one commit touches.
const CACHE_BYTES: usize = 8 << 20;
/// Opening after a failure may read the whole file, so what keeps failing is tried no more often than this.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Opens the database: at the start, and again after each failure.
pub type Opener = Box<dyn FnMut(&redb::Builder) -> Result<Database, redb::DatabaseError> + Send>;

enum State {
    Unopened,
    Open(Database),
    Failed(Instant, LogError),
    Closed,
}

pub(super) struct LogFile {
    opener: Mutex<Opener>,
    state: RwLock<State>,
    must_reopen: AtomicBool,
}

pub(super) fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Checks every page of a database that is not open.
pub(in crate::store::log) fn verify(path: &Path) -> Result<(), LogError> {
    guarded(|| Ok(builder().set_check_integrity_on_open(true).open(path)?.close()?)).map_err(classify)
}

impl LogFile {
    pub fn new(opener: Opener) -> Self {
        Self { opener: Mutex::new(opener), state: RwLock::new(State::Unopened), must_reopen: AtomicBool::new(false) }
    }

    fn database(&self) -> Result<MappedRwLockReadGuard<'_, Database>, LogError> {
        let mut state = self.state.read();
        if self.needs_opening(&state) {
            drop(state);
            let mut exclusive = self.state.write();
            if self.needs_opening(&exclusive) {
                replace(&mut exclusive, State::Unopened);
                self.must_reopen.store(false, Ordering::Relaxed);
                let opened = guarded(|| Ok((self.opener.lock())(&builder())?));
                *exclusive = opened.map_or_else(|error| State::Failed(Instant::now(), classify(error)), State::Open);
            }
            state = RwLockWriteGuard::downgrade(exclusive);
        }
        let open = RwLockReadGuard::try_map(state, |state| match state {
            State::Open(database) => Some(database),
            _ => None,
        });
        open.map_err(|state| match &*state {
            State::Failed(_, cause) => cause.clone(),
            _ => LogError::Closed,
        })
    }

    fn needs_opening(&self, state: &State) -> bool {
        match state {
            State::Unopened => true,
            State::Open(_) => self.must_reopen.load(Ordering::Relaxed),
            State::Failed(at, _) => at.elapsed() >= RETRY_INTERVAL,
            State::Closed => false,
        }
    }

    /// Has the next user open the file again.
    pub fn reopen(&self) {
        self.must_reopen.store(true, Ordering::Relaxed);
    }

    pub fn write<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, LogError> {
        let database = self.database()?;
        guarded(|| work(&database)).map_err(classify).inspect_err(|_| self.reopen())
    }

    /// Damage fails only the read that meets it. Any other failure may be a commit's, so the read is tried once more.
    pub fn read<T>(&self, work: impl Fn(&ReadTransaction) -> Result<T, redb::Error>) -> Result<T, LogError> {
        let attempt = || {
            let database = self.database()?;
            let result = guarded(|| work(&database.begin_read()?));
            if matches!(result, Err(redb::Error::Io(_) | redb::Error::PreviousIo)) {
                self.reopen();
            }
            result.map_err(classify)
        };
        attempt().or_else(|error| if matches!(error, LogError::Damaged(_)) { Err(error) } else { attempt() })
    }

    /// Runs `work` while no reader can start. Returns `None` if one does not finish in time.
    pub fn exclusively<T>(
        &self,
        patience: Duration,
        work: impl FnOnce(&mut Database) -> Result<T, redb::Error>,
    ) -> Option<Result<T, LogError>> {
        let State::Open(database) = &mut *self.state.try_write_for(patience)? else { return None };
        Some(guarded(|| work(database)).map_err(classify).inspect_err(|_| self.reopen()))
    }

    /// Cuts off the unused end of the file, which redb does when it is closed. Returns whether no reader was in the way.
    pub fn trim(&self, patience: Duration) -> bool {
        self.state.try_write_for(patience).map(|mut state| replace(&mut state, State::Unopened)).is_some()
    }

    pub fn close(&self) {
        replace(&mut self.state.write(), State::Closed);
    }
}

/// Dropping a database writes to it, and so can meet damage too.
fn replace(state: &mut State, new: State) {
    let old = std::mem::replace(state, new);
    let _ = catch_unwind(AssertUnwindSafe(|| drop(old)));
}

/// redb trusts the pages that it reads, and may panic on one that is damaged.
fn guarded<T>(work: impl FnOnce() -> Result<T, redb::Error>) -> Result<T, redb::Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(redb::Error::Corrupted("a page is malformed".into())))
}

fn classify(error: redb::Error) -> LogError {
    match error {
        redb::Error::Io(io) => match io.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => LogError::Full,
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => LogError::Damaged(io.to_string()),
            _ => LogError::Failed(io.to_string()),
        },
        redb::Error::Corrupted(detail) => LogError::Damaged(detail),
        redb::Error::TableDoesNotExist(_) | redb::Error::TableTypeMismatch(_) => LogError::Damaged(error.to_string()),
        other => LogError::Failed(other.to_string()),
    }
}
