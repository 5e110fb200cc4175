//! Whose a connection is. It is a stranger's until it shows a credential, and then counts against that tenant.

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

use crate::api::Pass;
use crate::limits::{self, Account, Tally};
use crate::status::Result;

const MAX_STRANGERS: u64 = 4096;
/// Until then its requests get 401, which says more than a closed connection.
const TIME_AFTER_REVOCATION: Duration = Duration::from_secs(15);

/// The connections that have shown no credential yet. When it is full the oldest goes, so it keeps no newcomer out.
pub struct Lobby {
    account: Arc<Account>,
    capacity: usize,
    /// The number of the last to arrive, and those that are there.
    guests: Mutex<(u64, BTreeMap<u64, CancellationToken>)>,
}

impl Lobby {
    pub fn new(account: Arc<Account>) -> Arc<Self> {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Arc::new(Self { account, capacity: MAX_STRANGERS.min(files / 2) as usize, guests: Mutex::default() })
    }

    pub fn account(&self) -> Arc<Account> {
        self.account.clone()
    }

    pub fn admit(self: &Arc<Self>, address: SocketAddr) -> Arc<Link> {
        let unwanted = CancellationToken::new();
        let (last, guests) = &mut *self.guests.lock();
        *last += 1;
        guests.insert(*last, unwanted.clone());
        if guests.len() > self.capacity {
            guests.pop_first().into_iter().for_each(|(_, oldest)| oldest.cancel());
        }
        Arc::new(Link {
            socket_address: address,
            relayed_for: OnceLock::new(),
            unwanted,
            lobby: self.clone(),
            number: *last,
            owner: OnceLock::new(),
            is_shared: AtomicBool::new(false),
            has_news: AtomicBool::new(false),
            pass: OnceLock::new(),
            has_pass: Notify::new(),
            kept: Mutex::default(),
            carrier: None,
        })
    }
}

/// One connection. It lives as long as the socket does, through an upgrade too.
pub struct Link {
    socket_address: SocketAddr,
    /// From a PROXY header.
    pub relayed_for: OnceLock<SocketAddr>,
    /// Cancelled to have it closed.
    pub unwanted: CancellationToken,
    lobby: Arc<Lobby>,
    number: u64,
    owner: OnceLock<(Arc<Account>, Tally)>,
    /// It has carried more than one tenant's requests, so it is a proxy's.
    is_shared: AtomicBool,
    has_news: AtomicBool,
    /// The first credential that it showed, until the connection's task has taken that over.
    pass: OnceLock<Mutex<Option<Pass>>>,
    has_pass: Notify,
    kept: Mutex<Vec<Box<dyn Send>>>,
    /// The connection from another replica, if this stands for a client's connection to that one.
    carrier: Option<Arc<Link>>,
}

impl Link {
    /// Its far end.
    pub fn address(&self) -> SocketAddr {
        self.relayed_for.get().copied().unwrap_or(self.socket_address)
    }

    /// For one request that another replica has passed on over this connection. That replica counts the client's.
    pub fn carrying(self: &Arc<Self>, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            socket_address: address,
            relayed_for: OnceLock::new(),
            unwanted: CancellationToken::new(),
            lobby: self.lobby.clone(),
            number: 0,
            owner: OnceLock::new(),
            is_shared: AtomicBool::new(true),
            has_news: AtomicBool::new(false),
            pass: OnceLock::new(),
            has_pass: Notify::new(),
            kept: Mutex::default(),
            carrier: Some(self.clone()),
        })
    }

    /// Notes that it is another replica's.
    pub fn leave_lobby(&self) {
        self.lobby.guests.lock().1.remove(&self.number);
    }

    /// Notes that a tenant uses it. If that tenant has too many connections, this one is refused and closed.
    pub fn claim(&self, account: &Arc<Account>) -> Result<()> {
        match self.owner.get() {
            None if self.carrier.is_some() => return Ok(()),
            Some((owner, _)) if Arc::ptr_eq(owner, account) || self.is_shared.swap(true, Relaxed) => return Ok(()),
            Some(_) => {}
            None => self.own(account).inspect_err(|_| self.unwanted.cancel())?,
        }
        self.has_news.store(true, Release);
        Ok(())
    }

    /// Notes whose certificate it has shown. If that tenant has too many, its first request is told so.
    pub fn adopt(&self, account: &Arc<Account>) {
        let _ = self.own(account);
    }

    /// Returns when it is to be closed, which a stranger's is after `patience`.
    pub async fn until_unwanted(&self, patience: Duration) {
        if tokio::time::timeout(patience, self.unwanted.cancelled()).await.is_err() && !self.is_stranger() {
            self.unwanted.cancelled().await;
        }
    }

    /// Notes a credential that it has shown. Only the first counts.
    pub fn rest_on(&self, pass: &Pass) {
        if self.pass.get().is_none() && self.pass.set(Mutex::new(Some(pass.clone()))).is_ok() {
            self.has_pass.notify_one();
        }
    }

    /// Returns a while after its credential has been revoked, so that its holder cannot keep the tenant's connections.
    pub async fn until_revoked(&self) {
        self.has_pass.notified().await;
        let pass = self.pass.get().and_then(|pass| pass.lock().take());
        if let Some(pass) = pass {
            Box::pin(pass.clone().ended()).await;
            if pass.is_revoked() && !self.is_shared.load(Relaxed) {
                return tokio::time::sleep(TIME_AFTER_REVOCATION).await;
            }
        }
        std::future::pending().await
    }

    /// Under the lobby's lock, so that requests that arrive together count the connection once.
    fn own(&self, account: &Arc<Account>) -> Result<()> {
        let mut guests = self.lobby.guests.lock();
        if self.is_stranger() {
            let _ = self.owner.set((account.clone(), account.open_connection()?));
            guests.1.remove(&self.number);
        }
        Ok(())
    }

    fn is_stranger(&self) -> bool {
        self.owner.get().is_none()
    }

    /// The tenant whose it is, unless it has carried another's requests too.
    pub fn sole_owner(&self) -> Option<&Arc<Account>> {
        self.owner.get().map(|(owner, _)| owner).filter(|_| !self.is_shared.load(Relaxed))
    }

    /// The connection's task calls this before each poll, to have its work charged to the owner. A proxy's is nobody's.
    pub fn charge_owner(&self) {
        if let Some(owner) = self.sole_owner() {
            limits::work_for(Some(owner.clone()));
        } else if self.has_news.swap(false, Acquire) {
            limits::work_for(None);
        }
    }

    pub fn keep_until_closed(&self, guard: impl Send + 'static) {
        self.carrier.as_deref().unwrap_or(self).kept.lock().push(Box::new(guard));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.leave_lobby();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::Shares;

    #[test]
    fn a_full_lobby_closes_its_oldest_stranger_and_never_a_tenant_s_connection() {
        let shares = Shares::new(&Default::default());
        let lobby = Arc::new(Lobby { account: shares.strangers(), capacity: 2, guests: Mutex::default() });
        let admit = || lobby.admit(SocketAddr::from(([127, 0, 0, 1], 1)));
        let known = admit();
        known.claim(&shares.account()).unwrap();
        let links = [known, admit(), admit(), admit()];
        assert_eq!(links.map(|link| link.unwanted.is_cancelled()), [false, true, false, false]);
    }
}
