//! How short of room the log's storage is.

use crate::store::Store;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pressure {
    #[default]
    None,
    /// No tenant should write faster than this.
    High { bytes_per_second: u64 },
    /// The room that is left is kept for deletions.
    Full,
}

impl Pressure {
    /// The rate that a tenant is left with however little room there is.
    const LEAST_BYTES_PER_SECOND: u64 = 64 << 10;

    /// The most that one tenant should write in a second.
    pub fn bytes_per_second(self) -> u64 {
        match self {
            Self::None => u64::MAX,
            Self::High { bytes_per_second } => bytes_per_second.max(Self::LEAST_BYTES_PER_SECOND),
            Self::Full => Self::LEAST_BYTES_PER_SECOND,
        }
    }
}

impl Store {
    pub fn log_pressure(&self) -> Pressure {
        self.log.pressure()
    }
}
