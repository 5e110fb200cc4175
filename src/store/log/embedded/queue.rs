//! The work that waits for the writing thread, in one queue for each tenant, and the epochs that admit it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::task::{Task, Turn, Work};
use crate::store::log::{Batch, Done, Epoch, LogError};

/// Work that concerns the whole file.
pub(super) enum Chore {
    Scrub(Done),
    /// Comes when no task is left.
    Close(Done),
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    /// A tenant has an entry until its last task is settled, also while the writer has the tasks.
    tasks: HashMap<Uuid, VecDeque<Task>>,
    turns: VecDeque<Uuid>,
    chores: VecDeque<Chore>,
    /// The data folder admits one process, so epochs need not outlive it.
    epochs: HashMap<Uuid, Epoch>,
    last_epoch: u64,
    is_closed: bool,
    closer: Option<Done>,
}

impl State {
    fn push(&mut self, tenant: Uuid, task: Task) {
        let entry = self.tasks.entry(tenant);
        if matches!(entry, Entry::Vacant(_)) {
            self.turns.push_back(tenant);
        }
        entry.or_default().push_back(task);
    }

    fn fence(&mut self, tenant: Uuid, epoch: Epoch) {
        if self.epochs.get(&tenant) == Some(&epoch) {
            self.epochs.remove(&tenant);
        }
    }
}

impl Queue {
    /// Queues the work that `decide` returns. A wait for a tenant with nothing queued ends at once.
    fn add(&self, tenant: Uuid, done: Done, decide: impl FnOnce(&mut State) -> Work) {
        let mut state = self.state.lock();
        let work = decide(&mut state);
        if state.is_closed {
            drop(state);
        } else if matches!(work, Work::Settle) && !state.tasks.contains_key(&tenant) {
            drop(state);
            done(Ok(()));
        } else {
            state.push(tenant, Task { work, done });
            self.arrived.notify_one();
        }
    }

    pub fn append(&self, batch: Batch, done: Done) {
        let (tenant, epoch, append) = (batch.tenant, batch.epoch, Work::Append(batch.into()));
        self.add(tenant, done, |state| {
            if state.epochs.get(&tenant) == Some(&epoch) { append } else { Work::Refuse(LogError::Fenced) }
        });
    }

    /// Calls `settled` after the appends of earlier epochs.
    pub fn start_epoch(&self, tenant: Uuid, settled: Done) -> Epoch {
        let mut epoch = Epoch::NONE;
        self.add(tenant, settled, |state| {
            state.last_epoch += 1;
            epoch = Epoch(state.last_epoch);
            state.epochs.insert(tenant, epoch);
            Work::Settle
        });
        epoch
    }

    pub fn end_epoch(&self, tenant: Uuid, last: Work, done: Done) {
        self.add(tenant, done, |state| {
            state.epochs.remove(&tenant);
            last
        });
    }

    pub fn fence(&self, tenant: Uuid, epoch: Epoch) {
        self.state.lock().fence(tenant, epoch);
    }

    pub fn sweep(&self, tenant: Uuid) {
        self.add(tenant, Box::new(drop), |_| Work::Sweep);
    }

    pub fn add_chore(&self, chore: Chore) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.chores.push_back(chore);
            self.arrived.notify_one();
        }
    }

    /// Takes no more work. Only the first caller is told when the file has been closed.
    pub fn close(&self, done: Done) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_closed, true) {
            state.closer = Some(done);
            self.arrived.notify_one();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().tasks.is_empty()
    }

    /// Waits for work, and hands all of it to the writer, which must [put back](Self::put_back) the turns.
    pub fn take(&self, until: Instant) -> (Vec<Turn>, Option<Chore>) {
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| state.turns.is_empty() && state.chores.is_empty() && !state.is_closed;
        self.arrived.wait_while_until(&mut state, is_idle, until);
        let State { tasks, turns, chores, closer, .. } = &mut *state;
        let last = || closer.take_if(|_| turns.is_empty()).map(Chore::Close);
        let chore = chores.pop_front().or_else(last);
        let turn = |tenant| {
            let tasks = tasks.get_mut(&tenant).map(std::mem::take).unwrap_or_default();
            Turn { tenant, tasks, finished: 0, was_served: false, needs_sweep: false, is_refused: false }
        };
        (turns.drain(..).map(turn).collect(), chore)
    }

    /// Refuses the tenant's queued writes from an index on, and ends the epochs of those that are appends.
    pub fn fail(&self, turn: &mut Turn, from: usize, cause: &LogError) {
        let mut state = self.state.lock();
        turn.tasks.extend(state.tasks.get_mut(&turn.tenant).map(std::mem::take).unwrap_or_default());
        for Task { work, .. } in turn.tasks.range_mut(from..).filter(|task| task.work.writes()) {
            if let Work::Append(append) = work {
                state.fence(turn.tenant, append.batch.epoch);
            }
            *work = Work::Refuse(cause.clone());
        }
        turn.finished = turn.tasks.len();
    }

    /// Tenants that were passed over are first in the next commit, and those that were served are last.
    pub fn put_back(&self, turns: Vec<Turn>) {
        let mut state = self.state.lock();
        let mut passed_over = VecDeque::new();
        for Turn { tenant, mut tasks, was_served, .. } in turns {
            tasks.extend(state.tasks.remove(&tenant).into_iter().flatten());
            if !tasks.is_empty() {
                state.tasks.insert(tenant, tasks);
                if was_served { &mut state.turns } else { &mut passed_over }.push_back(tenant);
            }
        }
        passed_over.append(&mut state.turns);
        state.turns = passed_over;
    }
}
