//! Waiting for a condition instead of for a time.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long the harness waits for anything. It only ends a hang, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// What a check given to [`eventually`] may return: a `bool`, an `Option` or a `Result`.
pub trait Outcome {
    type Value;

    /// The value waited for, or what was seen in its place.
    fn settled(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn settled(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn settled(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;

    fn settled(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Repeats `check`, less and less often, until it gives `true`, `Some` or `Ok`.
#[track_caller]
pub fn eventually<O: Outcome>(what: &str, mut check: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match check().settled() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > PATIENCE => panic!("waited {PATIENCE:?} in vain until {what}; saw {seen}"),
            Err(_) => {
                std::thread::sleep((start.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_secs(1)))
            }
        }
    }
}
