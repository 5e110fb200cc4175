//! One memory budget for the process.
//!
//! Whatever a tenant makes the server hold is a [`MemoryCharge`] on its [`MemoryAccount`]. The [`MemoryBudget`] decides
//! from the charges and the resident set whether a tenant may take more. What can be rebuilt is [`Cached`].

mod account;
mod allocator;
mod budget;
pub mod cache;
mod resident;
mod size;

use serde_json::Value;

pub use self::account::{MemoryAccount, MemoryCharge, MemoryUse};
pub use self::allocator::{measure, release_freed_pages};
pub use self::budget::{MIN_BUDGET, MemoryBudget, Need, OutOfMemory};
pub use self::cache::Cached;
pub use self::size::Size;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
/// A map's first node has room for eleven members.
const MAP_BYTES: u64 = 640;
const MEMBER_BYTES: u64 = 96;

/// Estimates the memory of a JSON text once it is parsed into a tree. Structure costs far more than text does.
pub fn parsed_size(json: &[u8]) -> u64 {
    let [maps, members] = [b'{', b','].map(|mark| bytecount::count(json, mark) as u64);
    json.len() as u64 + maps * MAP_BYTES + members * MEMBER_BYTES
}

/// Estimates the memory of a parsed JSON tree, as [`parsed_size`] does for its text.
pub fn tree_size(value: &Value) -> u64 {
    match value {
        Value::Object(members) => {
            MAP_BYTES
                + members.iter().map(|(name, value)| MEMBER_BYTES + name.len() as u64 + tree_size(value)).sum::<u64>()
        }
        Value::Array(items) => items.iter().map(|item| MEMBER_BYTES + tree_size(item)).sum(),
        Value::String(text) => text.len() as u64,
        _ => 0,
    }
}
