//! Whether the server is meant to be up.

use jiff::Timestamp;
use tokio::sync::watch;

/// One run of the server, from when it answers until it is killed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Life {
    pub since: Timestamp,
}

pub struct Uptime(watch::Sender<Option<Life>>);

impl Uptime {
    pub fn new() -> Self {
        Self(watch::Sender::new(Some(Life { since: Timestamp::now() })))
    }

    pub fn go_down(&self) {
        self.0.send_replace(None);
    }

    pub fn come_up(&self) {
        self.0.send_replace(Some(Life { since: Timestamp::now() }));
    }

    pub fn is_still(&self, life: Life) -> bool {
        *self.0.borrow() == Some(life)
    }

    /// Waits until the server is up.
    pub async fn life(&self) -> Life {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(life) = *changes.borrow_and_update() {
                return life;
            }
            // The sender is `self`, so it has not been dropped.
            let _ = changes.changed().await;
        }
    }
}
