//! Lets many callers share one read of etcd, as long as it began after they asked.

use std::time::Instant;

use tokio::sync::Mutex;

use crate::status::Result;

/// The start and the result of the last read.
#[derive(Default)]
pub struct SharedRead(Mutex<Option<(Instant, Result<()>)>>);

impl SharedRead {
    pub async fn run(&self, read: impl Future<Output = Result<()>>) -> Result<()> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return result.clone();
        }
        let began = Instant::now();
        last.insert((began, read.await)).1.clone()
    }
}
