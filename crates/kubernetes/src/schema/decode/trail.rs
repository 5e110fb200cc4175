//! Tracks the path of a traversal on the stack, so that it costs nothing until there is an error to report.

use std::fmt::{self, Display};

use crate::schema::types::{Field, Struct};

pub enum Trail<'a> {
    Root,
    Field(&'a Trail<'a>, &'a Struct, &'a Field),
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub fn parent(&self) -> Option<&Self> {
        match self {
            Self::Root => None,
            Self::Field(parent, ..) | Self::Key(parent, _) | Self::Index(parent, _) => Some(parent),
        }
    }
}

impl Display for Trail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut member = |parent: &Trail, name: &str| match parent {
            Trail::Root => f.write_str(name),
            _ => write!(f, "{parent}.{name}"),
        };
        match self {
            Self::Root => Ok(()),
            Self::Field(parent, _, field) => member(parent, &field.name),
            Self::Key(parent, key) => member(parent, key),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// The errors of strict decoding, without duplicates and limited to as many as kube-apiserver reports.
#[derive(Default)]
pub struct Complaints {
    list: Vec<String>,
    offered: usize,
}

impl Complaints {
    const LIMIT: usize = 100;

    pub fn add(&mut self, complaint: impl FnOnce() -> String) {
        // Repeats count too, or a body could have a long path formatted once for each of its keys.
        self.offered += 1;
        if self.offered <= Self::LIMIT {
            let complaint = complaint();
            if !self.list.contains(&complaint) {
                self.list.push(complaint);
            }
        }
    }

    pub fn field(&mut self, adjective: &str, parent: &Trail, key: &str) {
        self.add(|| format!("{adjective} field {:?}", Trail::Key(parent, key).to_string()));
    }
}

impl From<Complaints> for Vec<String> {
    fn from(complaints: Complaints) -> Self {
        complaints.list
    }
}
