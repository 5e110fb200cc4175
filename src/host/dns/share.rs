//! One tenant's share of the name server. A tenant that exhausts its share takes nothing from other tenants.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::Semaphore;

use super::cache::AnswerCache;

const DATAGRAMS: usize = 1024;
const CONNECTIONS: usize = 256;
/// Each upstream query uses a socket.
const UPSTREAM_QUERIES: usize = 256;

pub struct TenantShare {
    /// Queries over UDP that are being answered.
    pub datagrams: Arc<Semaphore>,
    pub connections: Arc<Semaphore>,
    pub upstream_queries: Semaphore,
    /// Tenants do not share one, since what it holds would tell one which names another has looked up.
    pub cache: AnswerCache,
    /// Whether queries have come from an address that cannot be one of its pods', as they do under source NAT.
    pub is_translated: AtomicBool,
}

impl Default for TenantShare {
    fn default() -> Self {
        Self {
            datagrams: Arc::new(Semaphore::new(DATAGRAMS)),
            connections: Arc::new(Semaphore::new(CONNECTIONS)),
            upstream_queries: Semaphore::new(UPSTREAM_QUERIES),
            cache: AnswerCache::default(),
            is_translated: AtomicBool::new(false),
        }
    }
}
