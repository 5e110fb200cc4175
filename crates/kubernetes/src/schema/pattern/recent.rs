//! Keeps the regular expressions that were used last, for all schemas and rules together, within a fixed size.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, RwLock};

use super::Pattern;

const GENERATION_BYTES: usize = 6 << 20;

static RECENT: LazyLock<RwLock<Generations>> = LazyLock::new(RwLock::default);

/// When the young generation is full it replaces the old one. What is used meanwhile moves back into the young one.
#[derive(Default)]
struct Generations {
    young: HashMap<Box<str>, Arc<Pattern>>,
    young_bytes: usize,
    old: HashMap<Box<str>, Arc<Pattern>>,
}

pub fn find(source: &str) -> Option<Arc<Pattern>> {
    if let Some(pattern) = RECENT.read().ok()?.young.get(source) {
        return Some(pattern.clone());
    }
    let pattern = RECENT.write().ok()?.old.remove(source)?;
    keep(source, &pattern);
    Some(pattern)
}

pub fn keep(source: &str, pattern: &Arc<Pattern>) {
    let Ok(mut recent) = RECENT.write() else { return };
    let (bytes, mut dropped) = (source.len() + pattern.most_bytes(), HashMap::new());
    if recent.young_bytes + bytes > GENERATION_BYTES {
        let young = std::mem::take(&mut recent.young);
        (dropped, recent.young_bytes) = (std::mem::replace(&mut recent.old, young), 0);
    }
    recent.young_bytes += bytes;
    recent.young.insert(source.into(), pattern.clone());
    drop(recent);
    drop(dropped);
}
