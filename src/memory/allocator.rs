//! Asks jemalloc what a computation keeps, and makes it return freed pages. In a program that embeds Lodger with another
//! allocator, both do nothing.

use std::cell::Cell;

use tikv_jemalloc_ctl::thread::{ThreadLocal, allocatedp, deallocatedp};
use tikv_jemalloc_ctl::{Access, AsName, arenas};

thread_local! {
    static COUNTERS: Option<[ThreadLocal<u64>; 2]> = allocatedp::read().ok().zip(deallocatedp::read().ok()).map(Into::into);
    /// All that has been measured on this thread, so that a measurement within another is not counted twice.
    static MEASURED: Cell<u64> = const { Cell::new(0) };
}

fn unmeasured() -> u64 {
    let net = COUNTERS.with(|counters| counters.map_or(0, |[taken, freed]| taken.get().wrapping_sub(freed.get())));
    net.wrapping_sub(MEASURED.get())
}

/// Runs `build`, and returns its result with the bytes that it has allocated and not freed.
pub fn measure<T>(build: impl FnOnce() -> T) -> (T, u64) {
    let (before, built) = (unmeasured(), build());
    let kept = unmeasured().wrapping_sub(before).cast_signed().max(0).cast_unsigned();
    MEASURED.set(MEASURED.get().wrapping_add(kept));
    (built, kept)
}

/// Returns freed pages to the system now. Left alone, jemalloc takes ten seconds.
pub fn release_freed_pages() {
    for arena in 0..arenas::narenas::read().unwrap_or(0) {
        let name = format!("arena.{arena}.dirty_decay_ms\0");
        // An arena that has never been used has no such setting. Setting it to 0 purges the arena.
        if let Ok(usual) = Access::<isize>::update(name.name(), 0) {
            let _ = name.name().write(usual);
        }
    }
}
