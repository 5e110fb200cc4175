//! The order in which a strategic merge leaves a list.

use std::collections::HashMap;

use serde_json::Value;

/// Where each identity first appears in a list.
#[derive(Default)]
pub struct Positions(HashMap<Value, usize>);

impl Positions {
    pub fn of<'a>(identities: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut positions = Self::default();
        identities.into_iter().enumerate().for_each(|(at, identity)| positions.note(identity, at));
        positions
    }

    pub fn note(&mut self, identity: &Value, at: usize) {
        self.0.entry(identity.clone()).or_insert(at);
    }

    pub fn get(&self, identity: &Value) -> Option<usize> {
        self.0.get(identity).copied()
    }
}

/// Puts the items that the patch names in the `wanted` order. Each of the others goes before the first named item
/// that it preceded in the `live` list, so an item new to the list comes as early as it can.
pub fn arrange(
    items: Vec<Value>,
    identity: impl Fn(&Value) -> &Value,
    wanted: &Positions,
    live: &Positions,
) -> Vec<Value> {
    let mut arranged = Vec::with_capacity(items.len());
    let (mut named, mut others): (Vec<_>, Vec<_>) = items
        .into_iter()
        .map(|item| (wanted.get(identity(&item)), live.get(identity(&item)), item))
        .partition(|(wanted_at, ..)| wanted_at.is_some());
    named.sort_by_key(|&(wanted_at, ..)| wanted_at);
    others.sort_by_key(|&(_, live_at, _)| live_at);

    let mut others = others.into_iter().peekable();
    for (_, live_at, item) in named {
        while let Some((.., earlier)) = others.next_if(|&(_, other_at, _)| other_at.is_some() && other_at < live_at) {
            arranged.push(earlier);
        }
        arranged.push(item);
    }
    arranged.extend(others.map(|(.., item)| item));
    arranged
}
