//! Reserves memory in the server's budget for one tenant's requests and writes.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{LongWork, UsageAccount};
use crate::memory::{KIB, MemoryCharge, Need, OutOfMemory};
use crate::status::Result;

/// Smaller writes are bounded by their seats and workers alone.
const LEAST_CHARGED_WORK: u64 = 128 * KIB;
/// A write of this size keeps a thread busy for too long to share it with other tenants' requests.
const LEAST_LONG_WORK: u64 = 768 * KIB;
/// As long as a request waits for a seat.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// How long one of Lodger's own writes waits before it may take more than its tenant's share. It may be a step of
/// another write, which holds that share until it is done.
const OWN_WRITES_WAIT: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The right to work on one write.
#[derive(Default)]
pub struct WorkPermit {
    _memory: MemoryCharge,
    _long: Option<LongWork>,
}

impl UsageAccount {
    fn need(&self, need: Need) -> Need {
        if self.is_management { Need::Management(need.used_for()) } else { need }
    }

    pub async fn reserve_memory(&self, need: Need, bytes: u64) -> Result<MemoryCharge, OutOfMemory> {
        self.shares.memory.reserve(&self.memory, self.need(need), bytes).await
    }

    /// Refuses with 429 if the memory is not free now.
    pub(super) fn reserve_now(&self, need: Need, bytes: u64) -> Result<MemoryCharge> {
        self.shares
            .memory
            .try_reserve(&self.memory, self.need(need), bytes)
            .map_err(|cause| self.too_many_requests(cause))
    }

    /// Waits for the memory in which a write is parsed and checked. A tenant's large writes take turns.
    pub async fn reserve_work(&self, bytes: u64, is_own: bool) -> Result<WorkPermit> {
        if bytes < LEAST_CHARGED_WORK {
            return Ok(WorkPermit::default());
        }
        let waiting = async {
            let _turn = self.work_turns[usize::from(is_own)].lock().await;
            if is_own && let Ok(charge) = timeout(OWN_WRITES_WAIT, self.until_reserved(Need::Work, bytes)).await {
                return charge;
            }
            self.until_reserved(if is_own { Need::OwnWork } else { Need::Work }, bytes).await
        };
        let memory = Box::pin(timeout(LONGEST_WAIT, waiting)).await.or_else(|_| self.reserve_now(Need::Work, bytes))?;
        let long = if bytes >= LEAST_LONG_WORK { Some(LongWork::begin().await) } else { None };
        Ok(WorkPermit { _memory: memory, _long: long })
    }

    async fn until_reserved(&self, need: Need, bytes: u64) -> MemoryCharge {
        loop {
            match self.reserve_memory(need, bytes).await {
                Ok(charge) => return charge,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }
}
