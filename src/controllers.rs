//! Controllers. Each runs once for all tenants, woken by their changes, and writes through the ordinary write path.

pub mod events;
mod queue;
mod runner;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::runner::{Controller, Next, Runner};
use crate::api::Follower;

/// Starts every controller. They end when the token is cancelled.
pub fn start(_stopping: &CancellationToken) -> Vec<Arc<dyn Follower>> {
    vec![]
}
