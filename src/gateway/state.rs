//! Tracks which tenant a connection is charged to. It counts as anonymous until it presents a credential.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::cluster::CredentialGuard;
use crate::limits::{self, CONNECTION_BYTES, UsageAccount, UsageReservation};
use crate::status::Result;

const MAX_ANONYMOUS: u64 = 4096;
/// How long a connection stays open after its credential is revoked. A 401 says more than a closed connection.
const TIME_AFTER_REVOCATION: Duration = Duration::from_secs(15);

/// The connections that have presented no credential yet. When the pool is full the oldest is closed, so a new one
/// always fits.
pub struct AnonymousPool {
    account: Arc<UsageAccount>,
    capacity: usize,
    /// The sequence number of the newest connection, and the close token of each by its number.
    members: Mutex<(u64, BTreeMap<u64, CancellationToken>)>,
}

impl AnonymousPool {
    pub fn new(account: Arc<UsageAccount>) -> Arc<Self> {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity =
            MAX_ANONYMOUS.min(files / 2).min(account.budget().room() / 16 / CONNECTION_BYTES).max(1) as usize;
        Arc::new(Self { account, capacity, members: Mutex::default() })
    }

    pub fn account(&self) -> Arc<UsageAccount> {
        self.account.clone()
    }

    pub fn admit(self: &Arc<Self>, address: SocketAddr) -> Arc<ConnectionState> {
        let close = CancellationToken::new();
        let (last, members) = &mut *self.members.lock();
        *last += 1;
        members.insert(*last, close.clone());
        if members.len() > self.capacity {
            members.pop_first().into_iter().for_each(|(_, oldest)| oldest.cancel());
        }
        Arc::new(ConnectionState {
            socket_address: address,
            relayed_for: OnceLock::new(),
            close,
            anonymous: self.clone(),
            number: *last,
            owner: OnceLock::new(),
            is_shared: AtomicBool::new(false),
            owner_changed: AtomicBool::new(false),
            guard: OnceLock::new(),
            has_guard: Notify::new(),
            kept: Mutex::default(),
            carrier: None,
        })
    }
}

/// One connection. It lives as long as the socket does, through an upgrade too.
pub struct ConnectionState {
    socket_address: SocketAddr,
    /// The client's address from a PROXY header.
    pub relayed_for: OnceLock<SocketAddr>,
    /// Cancelled to close the connection.
    pub close: CancellationToken,
    anonymous: Arc<AnonymousPool>,
    number: u64,
    owner: OnceLock<(Arc<UsageAccount>, UsageReservation)>,
    /// It has carried more than one tenant's requests, so it is a proxy's.
    is_shared: AtomicBool,
    owner_changed: AtomicBool,
    /// The first credential that the connection presented. The connection's task takes it out to watch for a
    /// revocation.
    guard: OnceLock<Mutex<Option<CredentialGuard>>>,
    has_guard: Notify,
    kept: Mutex<Vec<Box<dyn Send>>>,
    /// For a forwarded request, the connection from the other replica on which it arrived.
    carrier: Option<Arc<ConnectionState>>,
}

impl ConnectionState {
    /// The client's address.
    pub fn address(&self) -> SocketAddr {
        self.relayed_for.get().copied().unwrap_or(self.socket_address)
    }

    /// The state for one request that another replica has forwarded. That replica counts the client's connection.
    pub fn carrying(self: &Arc<Self>, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            socket_address: address,
            relayed_for: OnceLock::new(),
            close: CancellationToken::new(),
            anonymous: self.anonymous.clone(),
            number: 0,
            owner: OnceLock::new(),
            is_shared: AtomicBool::new(true),
            owner_changed: AtomicBool::new(false),
            guard: OnceLock::new(),
            has_guard: Notify::new(),
            kept: Mutex::default(),
            carrier: Some(self.clone()),
        })
    }

    /// Stops counting the connection as anonymous, as for another replica's.
    pub fn leave_anonymous_pool(&self) {
        self.anonymous.members.lock().1.remove(&self.number);
    }

    /// Charges the connection to a tenant. If that tenant has too many connections, this one is refused and closed.
    pub fn claim(&self, account: &Arc<UsageAccount>) -> Result<()> {
        match self.owner.get() {
            None if self.carrier.is_some() => return Ok(()),
            Some((owner, _)) if Arc::ptr_eq(owner, account) || self.is_shared.swap(true, Relaxed) => return Ok(()),
            Some(_) => {}
            None => self.own(account).inspect_err(|_| self.close.cancel())?,
        }
        self.owner_changed.store(true, Release);
        Ok(())
    }

    /// Charges the connection to its certificate's tenant. If that tenant has too many, the first request is refused.
    pub fn adopt(&self, account: &Arc<UsageAccount>) {
        let _ = self.own(account);
    }

    /// Returns when the connection is to be closed. An anonymous one is closed after `timeout`.
    pub async fn until_closing(&self, timeout: Duration) {
        if tokio::time::timeout(timeout, self.close.cancelled()).await.is_err() && !self.is_anonymous() {
            self.close.cancelled().await;
        }
    }

    /// Records a credential that the connection has presented. Only the first counts.
    pub fn set_credential(&self, guard: &CredentialGuard) {
        if self.guard.get().is_none() && self.guard.set(Mutex::new(Some(guard.for_connection()))).is_ok() {
            self.has_guard.notify_one();
        }
    }

    /// Returns some time after the connection's credential has been revoked, so that its holder cannot keep using up
    /// the tenant's connections.
    pub async fn until_revoked(&self) {
        self.has_guard.notified().await;
        let guard = self.guard.get().and_then(|guard| guard.lock().take());
        if let Some(guard) = guard {
            Box::pin(guard.clone().ended()).await;
            if guard.is_revoked() && !self.is_shared.load(Relaxed) {
                return tokio::time::sleep(TIME_AFTER_REVOCATION).await;
            }
        }
        std::future::pending().await
    }

    /// Runs under the pool's lock, so that requests that arrive together count the connection once.
    fn own(&self, account: &Arc<UsageAccount>) -> Result<()> {
        let mut members = self.anonymous.members.lock();
        if self.is_anonymous() {
            let _ = self.owner.set((account.clone(), account.open_connection()?));
            members.1.remove(&self.number);
        }
        Ok(())
    }

    fn is_anonymous(&self) -> bool {
        self.owner.get().is_none()
    }

    /// The tenant that the connection is charged to, unless it has carried another tenant's requests too.
    pub fn sole_owner(&self) -> Option<&Arc<UsageAccount>> {
        self.owner.get().map(|(owner, _)| owner).filter(|_| !self.is_shared.load(Relaxed))
    }

    /// The connection's task calls this before each poll, to charge its CPU time to the owner. A proxy's connection is
    /// charged to no tenant.
    pub fn charge_owner(&self) {
        if let Some(owner) = self.sole_owner() {
            limits::work_for(Some(owner.clone()));
        } else if self.owner_changed.swap(false, Acquire) {
            limits::work_for(None);
        }
    }

    pub fn keep_until_closed(&self, guard: impl Send + 'static) {
        self.carrier.as_deref().unwrap_or(self).kept.lock().push(Box::new(guard));
    }
}

impl Drop for ConnectionState {
    fn drop(&mut self) {
        self.leave_anonymous_pool();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::Shares;

    #[test]
    fn a_full_pool_closes_its_oldest_anonymous_connection_and_never_a_tenant_s_connection() {
        let shares = Shares::for_test(&Default::default());
        let anonymous =
            Arc::new(AnonymousPool { account: shares.anonymous_account(), capacity: 2, members: Mutex::default() });
        let admit = || anonymous.admit(SocketAddr::from(([127, 0, 0, 1], 1)));
        let known = admit();
        known.claim(&shares.account()).unwrap();
        let states = [known, admit(), admit(), admit()];
        assert_eq!(states.map(|state| state.close.is_cancelled()), [false, true, false, false]);
    }
}
