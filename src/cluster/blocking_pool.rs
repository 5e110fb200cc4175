//! Keeps slow computation off the threads that serve requests: compiling schemas and CEL, evaluating CEL, and building
//! the documents that describe a tenant's APIs.
//!
//! A tenant does only a few such things at once, so one that has many waits for itself alone.

use std::sync::{Arc, LazyLock};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::limits;
use crate::store::Store;

/// For all tenants together. The runtime has 512 spare threads, and needs one to replace each that steps aside.
static THREADS: Semaphore = Semaphore::const_new(128);

/// A tenant leaves half of the processors to the others.
static WORK_AT_ONCE: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8)));

/// A queue of one tenant's.
#[derive(Clone, Copy)]
pub enum BlockingPool {
    /// The catalog, discovery and the OpenAPI index, which every client needs and which so wait for nothing else.
    Listings,
    /// Schemas, CEL and OpenAPI documents.
    Work,
}

/// Made for a tenant when it first needs one.
struct Lanes([Arc<Semaphore>; 2]);

/// The right to keep a thread busy.
pub struct Permit {
    _own: Option<OwnedSemaphorePermit>,
    _shared: Option<SemaphorePermit<'static>>,
}

impl BlockingPool {
    pub async fn turn(self, store: &Store) -> Permit {
        limits::own_task().await;
        let lanes = store.derived(&[], || Lanes([1, *WORK_AT_ONCE].map(|width| Arc::new(Semaphore::new(width)))));
        // Neither is ever closed.
        let own = lanes.0[self as usize].clone().acquire_owned().await.ok();
        Permit { _own: own, _shared: THREADS.acquire().await.ok() }
    }

    /// Waits for the tenant's turn, and then does `work` by [`run_blocking`].
    pub async fn run<T>(self, store: &Store, work: impl FnOnce() -> T) -> T {
        let _turn = self.turn(store).await;
        run_blocking(work)
    }
}

/// Does `work` at once, having handed this thread's other tasks to another. A runtime of one thread has no other.
pub fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
