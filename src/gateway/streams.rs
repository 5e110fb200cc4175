//! Runs the streams of an HTTP/2 connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures::FutureExt;

use super::stall::unless_stalled;
use super::state::ConnectionState;
use crate::limits::{current_account, paced, spawn_inline};

/// The executor for HTTP/2 streams. It runs each under [`unless_stalled`], and charges it to the connection's account
/// until its tenant is known.
#[derive(Clone)]
pub struct Streams(Arc<StreamCounts>);

struct StreamCounts {
    state: Arc<ConnectionState>,
    any_has_begun: AtomicBool,
    open: AtomicUsize,
}

struct Open(Arc<StreamCounts>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

impl Streams {
    pub fn of(state: Arc<ConnectionState>) -> Self {
        Self(Arc::new(StreamCounts { state, any_has_begun: AtomicBool::new(false), open: AtomicUsize::new(0) }))
    }

    /// Whether any stream has started, which means that the connection speaks HTTP/2.
    pub fn any_has_begun(&self) -> bool {
        self.0.any_has_begun.load(Relaxed)
    }

    pub fn any_is_open(&self) -> bool {
        self.0.open.load(Relaxed) > 0
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        self.0.any_has_begun.store(true, Relaxed);
        self.0.open.fetch_add(1, Relaxed);
        let open = Open(self.0.clone());
        let serving = unless_stalled(stream).map(move |_| drop(open));
        // Work in the connection's task delays its other streams, so it is done there only if all are one tenant's.
        if self.0.state.sole_owner().is_some() {
            spawn_inline(serving);
        } else {
            tokio::spawn(paced(current_account(), serving));
        }
    }
}
