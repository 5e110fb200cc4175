//! Reads the generated tables, which share one format.
//!
//! A line at the margin opens an entry, and each line that starts with a tab is one of its rows. Cells are
//! separated by tabs: a fixed number of columns first, then attributes, each either a `flag` or `key=value`.
//!
//! In `types.tsv` an entry is a type, by its OpenAPI name, and a row is a field: its JSON name, its type and its
//! protobuf number. A type is a scalar or the name of an entry, after any of `*` (a Go pointer), `[]` (a list) and
//! `{}` (a map). `strings` is a list of strings that protobuf wraps in a message. The number `2.5` is field 5 of
//! a struct that is field 2 in protobuf and inlined in JSON; `-` marks a field that protobuf does not carry.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;

pub static TYPES: LazyLock<Vec<Entry>> = LazyLock::new(|| entries(include_str!("../generated/types.tsv")));

/// Where in [`TYPES`] each name is.
pub static INDEXES: LazyLock<HashMap<&str, usize>> =
    LazyLock::new(|| TYPES.iter().enumerate().map(|(index, entry)| (entry.head.name(), index)).collect());

pub struct Entry {
    pub head: Line,
    pub rows: Vec<Line>,
}

#[derive(Clone, Copy)]
pub struct Line(&'static str);

impl Line {
    pub fn name(self) -> &'static str {
        self.column(0)
    }

    pub fn column(self, index: usize) -> &'static str {
        self.0.split('\t').nth(index).unwrap_or_default()
    }

    pub fn has(self, flag: &str) -> bool {
        self.0.split('\t').skip(1).any(|cell| cell == flag)
    }

    pub fn get(self, key: &str) -> Option<&'static str> {
        self.0.split('\t').find_map(|cell| cell.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn list(self, key: &str) -> impl Iterator<Item = &'static str> {
        self.get(key).into_iter().flat_map(|list| list.split(','))
    }

    pub fn json(self, key: &str) -> Option<Value> {
        serde_json::from_str(self.get(key)?).ok()
    }

    /// The group, version and kind under which a type is served; some have many.
    pub fn kinds(self) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        self.list("kinds").filter_map(|kind| {
            let mut parts = kind.split('/');
            Some((parts.next()?, parts.next()?, parts.next()?))
        })
    }
}

pub fn lines(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.starts_with('#'))
}

pub fn entries(table: &'static str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in lines(table) {
        match (line.strip_prefix('\t'), entries.last_mut()) {
            (Some(row), Some(entry)) => entry.rows.push(Line(row)),
            _ => entries.push(Entry { head: Line(line), rows: Vec::new() }),
        }
    }
    entries
}

pub fn type_named(name: &str) -> Option<&'static Entry> {
    TYPES.get(*INDEXES.get(name)?)
}
