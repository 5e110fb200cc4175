//! Keeps slow computation off the threads that serve requests: compiling schemas and CEL, evaluating CEL, and building
//! the documents that describe a tenant's APIs.
//!
//! A tenant runs only a few such jobs at once, so its backlog delays no other tenant.

use std::sync::{Arc, LazyLock};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Cluster;
use crate::limits;
use crate::memory::{KIB, MemoryCharge, Need};
use crate::status::{Result, Status};

/// The limit for all tenants together. The runtime has 512 spare threads, and needs one to replace each that blocks.
static THREADS: Semaphore = Semaphore::const_new(128);

/// Smaller jobs are bounded by the limit on threads alone.
const LEAST_RESERVED_BYTES: u64 = 128 * KIB;

/// The limit for one tenant, which leaves half of the processors to the others.
static WORK_AT_ONCE: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8)));

/// The pools in which a tenant's slow work waits. Each tenant has its own.
#[derive(Clone, Copy)]
pub enum BlockingPool {
    /// The catalog, discovery, the OpenAPI index and the reading of schemas. Every client needs them, so they do not queue behind other work.
    Listings,
    /// Validation, CEL and OpenAPI documents.
    Work,
}

/// One tenant's semaphores, one for each [`BlockingPool`].
pub(super) struct BlockingQueues([Arc<Semaphore>; 2]);

impl Default for BlockingQueues {
    fn default() -> Self {
        Self([1, *WORK_AT_ONCE].map(|width| Arc::new(Semaphore::new(width))))
    }
}

/// The right to keep a thread busy.
pub struct Permit {
    _own: Option<OwnedSemaphorePermit>,
    _shared: Option<SemaphorePermit<'static>>,
}

impl BlockingPool {
    pub async fn acquire(self, cluster: &Cluster) -> Permit {
        limits::own_task().await;
        let queues = cluster.state.blocking_queues.get_or_init(BlockingQueues::default);
        // Acquiring cannot fail, as neither semaphore is ever closed.
        let own = queues.0[self as usize].clone().acquire_owned().await.ok();
        Permit { _own: own, _shared: THREADS.acquire().await.ok() }
    }

    /// Waits for a permit, and then does `work` by [`run_blocking`].
    pub async fn run<T>(self, cluster: &Cluster, work: impl FnOnce() -> T) -> T {
        let _permit = self.acquire(cluster).await;
        run_blocking(work)
    }

    /// As [`Self::run`], with the estimated peak of memory reserved meanwhile.
    pub async fn run_reserving<T>(self, cluster: &Cluster, peak_bytes: u64, work: impl FnOnce() -> T) -> Result<T> {
        let _permit = self.acquire(cluster).await;
        let _peak = reserve(cluster, peak_bytes).await?;
        Ok(run_blocking(work))
    }

    /// Returns what `known` finds before or after the wait, or else does `build` as [`Self::run_reserving`] would.
    pub async fn build<T>(
        self,
        cluster: &Cluster,
        known: impl Fn() -> Option<T>,
        peak_bytes: u64,
        build: impl FnOnce() -> T,
    ) -> Result<T> {
        if let Some(value) = known() {
            return Ok(value);
        }
        Box::pin(async move {
            let _permit = self.acquire(cluster).await;
            if let Some(value) = known() {
                return Ok(value);
            }
            let _peak = reserve(cluster, peak_bytes).await?;
            Ok(run_blocking(build))
        })
        .await
    }
}

/// The job may be a step of a write that holds all of its tenant's share, so it does not wait for that share.
async fn reserve(cluster: &Cluster, bytes: u64) -> Result<MemoryCharge> {
    if bytes < LEAST_RESERVED_BYTES {
        return Ok(MemoryCharge::default());
    }
    let reserved = cluster.account.reserve_memory(Need::OwnWork, bytes).await;
    reserved.map_err(|refusal| Status::too_many_requests(refusal).retry_after(1))
}

/// Runs `work` at once, after moving this thread's other tasks to another thread if the runtime has more than one.
pub fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
