//! Limits on each tenant, and fair sharing of the process among tenants.
//!
//! [`Limits`] are what the operator writes, and [`Bounds`] what is then in force. A tenant's [`UsageAccount`] counts
//! its usage against them. Tenants wait in fair queues for what they share: seats, processors and calls to the host.

mod account;
mod cpu;
mod memory;
mod pace;
mod rate;
mod seat;
mod stopwatch;
mod token_bucket;
mod write_rate;

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::account::fair_queue::Ticket;
pub use self::account::{CONNECTION_BYTES, Shares, Usage, UsageAccount, UsageReservation};
pub use self::memory::WorkPermit;
pub use self::pace::{
    CpuCharge, LongWork, current_account, expect_long_work, host_turn, own_task, paced, spawn_inline, work_for,
};
pub use self::seat::{Waiting, as_worker, give_up_seat};
use crate::memory::MIB;
pub use crate::memory::Size;
use crate::store::HistoryLimit;

macro_rules! limits {
    ($($(#[doc = $doc:literal])+ $name:ident: $written:ty = $default:expr,)+) => {
        /// The most that a tenant may use. What is left out falls back on the server's config, and then on a default.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[doc = $doc])+ pub $name: Option<$written>,)+
        }

        /// [`Limits`] with nothing left out.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct Bounds {
            $(pub $name: u64,)+
        }

        impl Default for Bounds {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Limits {
            pub fn or(&self, fallback: &Bounds) -> Bounds {
                Bounds { $($name: self.$name.map_or(fallback.$name, |own| own.get().into()),)+ }
            }
        }
    };
}

limits! {
    /// Seats for the requests that are being served. A request takes one, and one more for each 64 KiB of its size.
    requests: NonZeroU32 = 256,
    /// Places for the requests that wait for a seat, their body or a webhook, counted as seats are.
    queued_requests: NonZeroU32 = 2048,
    /// Open watches, followed logs, proxy requests and tunnels.
    watches: NonZeroU32 = 10_000,
    /// Open connections.
    connections: NonZeroU32 = 10_000,
    /// The memory of replies that clients have yet to read, such as 256Mi.
    reply_bytes: Size = 256 * MIB,
    /// Stored objects, beside the default ones.
    objects: NonZeroU32 = 500_000,
    /// The size of all stored objects as JSON, such as 1Gi.
    stored_bytes: Size = 1024 * MIB,
    /// Events in the watch history.
    history_events: NonZeroU32 = 10_000,
    /// The size of the replaced and deleted objects in the watch history, such as 32Mi.
    history_bytes: Size = 32 * MIB,
    /// The bytes a second that it may write to the log, on average, such as 32Mi.
    write_bytes_per_second: Size = 32 * MIB,
    /// Calls to the host cluster at once.
    host_calls: NonZeroU32 = 32,
}

impl Bounds {
    pub fn history(&self) -> HistoryLimit {
        let fitted = |bound| usize::try_from(bound).unwrap_or(usize::MAX);
        HistoryLimit { events: fitted(self.history_events), bytes: fitted(self.history_bytes) }
    }
}

#[cfg(test)]
mod tests;
