//! Merges an applied configuration into the live object. This only adds and overwrites; pruning removes.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use serde_json::Value;

use super::parts::{Parts, field_type, item_step};
use super::set::PathElement;
use crate::schema::types::{List, Type};

pub fn merge(ty: &Type, live: &mut Value, config: &Value) {
    let has_parts = !Parts::of(ty, live).is_empty();
    match (live, Parts::of(ty, config), ty.as_list()) {
        (Value::Object(live), Parts::Fields(fields), _) => {
            for (name, field) in fields {
                merge(field_type(ty, name), live.entry(name).or_insert(Value::Null), field);
            }
        }
        (Value::Array(live), Parts::Items(items), Some(list)) => *live = merge_items(list, take(live), items),
        (_, Parts::Null, _) if has_parts => {}
        (live, ..) => *live = config.clone(),
    }
}

/// The configuration's items come in its order, and the others stay after the live item that they followed.
fn merge_items(list: &List, live: Vec<Value>, config: &[Value]) -> Vec<Value> {
    let steps: Vec<PathElement> = config.iter().map(|item| item_step(list, item)).collect();
    let ranks: HashMap<&PathElement, usize> = steps.iter().zip(0..).collect();

    // The live list, with each item that the configuration names replaced by its rank there.
    let mut slots = Vec::with_capacity(live.len());
    let mut bases = HashMap::new();
    for item in live {
        match ranks.get(&item_step(list, &item)) {
            Some(&rank) => {
                // Items that repeat a key are replaced, not merged.
                bases.entry(rank).and_modify(|base| *base = Value::Null).or_insert(item);
                slots.push(Slot::Named(rank));
            }
            None => slots.push(Slot::Other(item)),
        }
    }

    let shared: HashSet<usize> = bases.keys().copied().collect();
    let mut awaited = (0..config.len()).filter(|rank| shared.contains(rank)).peekable();
    let mut slots = slots.into_iter().peekable();
    let mut merged = Vec::with_capacity(config.len());
    for (rank, item) in config.iter().enumerate() {
        // Go along the live list up to the next item that both lists have.
        let next_shared = awaited.peek().copied();
        while let Some(slot) = slots.next_if(|slot| slot.rank().is_none() || slot.rank() != next_shared) {
            match slot {
                Slot::Other(other) => merged.push(other),
                Slot::Named(_) if next_shared.is_none() => break,
                Slot::Named(_) => {}
            }
        }
        if awaited.next_if_eq(&rank).is_some() {
            slots.next();
        }
        let mut base = bases.remove(&rank).unwrap_or_default();
        merge(&list.item, &mut base, item);
        merged.push(base);
    }
    merged.extend(slots.filter_map(|slot| if let Slot::Other(other) = slot { Some(other) } else { None }));
    merged
}

enum Slot {
    Named(usize),
    Other(Value),
}

impl Slot {
    fn rank(&self) -> Option<usize> {
        if let Self::Named(rank) = *self { Some(rank) } else { None }
    }
}
