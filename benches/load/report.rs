//! The table of results, in Markdown.

use std::fmt;

use crate::driver::{CONNECTIONS, IN_FLIGHT};

#[derive(Clone, Copy)]
pub enum Unit {
    /// More is better.
    PerSecond,
    /// Less is better.
    Milliseconds,
}

pub struct Row {
    pub title: &'static str,
    pub unit: Unit,
    /// Lodger's and the peer's, round by round.
    pub samples: [Vec<f64>; 2],
}

pub fn print_heading(rounds: u16) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("Median (least to most) of {rounds} rounds, on {cores} cores shared with the driver.");
    println!("{IN_FLIGHT} requests in flight on {CONNECTIONS} HTTP/2 connections, with a service account's token.\n");
    println!("| Work | Lodger | kube-apiserver with etcd | Times better |\n|---|---|---|---|");
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lodger, peer] = &self.samples;
        let (unit, better, worse) = match self.unit {
            Unit::PerSecond => ("/s", lodger, peer),
            Unit::Milliseconds => (" ms", peer, lodger),
        };
        let ratios: Vec<_> = better.iter().zip(worse).map(|(better, worse)| better / worse).collect();
        write!(
            formatter,
            "| {} | {} | {} | {} |",
            self.title,
            spread(lodger, unit),
            spread(peer, unit),
            spread(&ratios, "")
        )
    }
}

pub fn spread(samples: &[f64], unit: &str) -> String {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
    let digits = usize::from(median < 100.0);
    format!("{median:.digits$}{unit} ({:.digits$} to {:.digits$})", sorted[0], sorted[last])
}
