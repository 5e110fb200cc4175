//! Figures, their targets, and the table of them in Markdown.

use std::fmt;
use std::time::Duration;

pub const PEER: &str = "peer";
/// A cost counts as flat if it grows by no more than a quarter.
pub const FLAT: Target = Target::Ratio(0.8);
pub const MEBIBYTE: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub enum Unit {
    /// More is better.
    Rate(&'static str),
    /// Less is better.
    Cost(&'static str),
}

impl Unit {
    pub const PER_SECOND: Self = Self::Rate("/s");
    pub const MILLISECONDS: Self = Self::Cost(" ms");
    pub const SECONDS: Self = Self::Cost(" s");
    pub const PROCESSOR: Self = Self::Cost(" µs of CPU");

    fn suffix(self) -> &'static str {
        let (Self::Rate(suffix) | Self::Cost(suffix)) = self;
        suffix
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At least so many times as good as the other side.
    Ratio(f64),
    /// In the row's unit.
    Under(f64),
}

pub struct Row {
    pub title: String,
    unit: Unit,
    /// Round by round.
    lodger: Vec<f64>,
    pub against: Option<(String, Vec<f64>)>,
    pub target: Option<Target>,
}

impl Row {
    pub fn new(title: impl Into<String>, unit: Unit, lodger: Vec<f64>) -> Self {
        Self { title: title.into(), unit, lodger, against: None, target: None }
    }

    pub fn against(self, other: impl Into<String>, samples: Vec<f64>) -> Self {
        Self { against: Some((other.into(), samples)), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// How many times as good Lodger was, round by round. A side that was measured once counts for every round.
    pub fn ratios(&self) -> Option<Vec<f64>> {
        let pairs = self.lodger.iter().zip(self.against.as_ref()?.1.iter().cycle());
        let ratio = |(own, other): (&f64, &f64)| match self.unit {
            Unit::Rate(_) => own / other,
            Unit::Cost(_) => other / own,
        };
        Some(pairs.map(ratio).collect::<Vec<_>>()).filter(|ratios| ratios.iter().all(|ratio| ratio.is_finite()))
    }

    /// By the median.
    pub fn is_met(&self) -> Option<bool> {
        Some(match self.target? {
            Target::Ratio(least) => self.ratios().is_some_and(|ratios| median(&ratios) >= least),
            Target::Under(bound) => median(&self.lodger) < bound,
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = self.unit.suffix();
        let cells = [
            Some(spread(&self.lodger, unit)),
            self.against.as_ref().map(|(other, samples)| format!("{other}: {}", spread(samples, unit))),
            self.ratios().map(|ratios| spread(&ratios, "")),
            self.target.map(|target| match target {
                Target::Ratio(least) => format!("ratio of {least}"),
                Target::Under(bound) => format!("under {bound}{unit}"),
            }),
            self.is_met().map(|is_met| if is_met { "met" } else { "**missed**" }.to_owned()),
        ];
        write!(formatter, "| {} | {} |", self.title, cells.map(Option::unwrap_or_default).join(" | "))
    }
}

pub fn print_heading(rounds: usize) {
    if cfg!(debug_assertions) {
        println!("This is a debug build: the figures show only that the benchmark works.\n");
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("Median (least to most) of {rounds} rounds, on {cores} cores shared with the driver.");
    println!("The peer is kube-apiserver with etcd. A ratio above 1 is in Lodger's favour.\n");
    println!("| Work | Lodger | Against | Ratio | Target | |\n|---|---|---|---|---|---|");
}

pub fn print_void(workload: &str) {
    println!("| `{workload}` failed | | | | | **void** |");
}

pub fn print_summary(rows: &[Row]) {
    let verdicts: Vec<_> = rows.iter().filter_map(Row::is_met).collect();
    println!("\nTargets met: {} of {}.", verdicts.iter().filter(|is_met| **is_met).count(), verdicts.len());
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// In milliseconds.
pub fn p99(mut times: Vec<Duration>) -> f64 {
    let at = (times.len() * 99).div_ceil(100) - 1;
    milliseconds(*times.select_nth_unstable(at).1)
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// With commas between thousands.
pub fn count(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

/// To three digits, or all of the whole ones.
pub fn figure(number: f64) -> String {
    match number {
        100.0.. => count(number.round() as usize),
        10.0.. => format!("{number:.1}"),
        _ => format!("{number:.2}"),
    }
}

fn spread(samples: &[f64], unit: &str) -> String {
    let [least, most] = [f64::min, f64::max].map(|pick| samples.iter().copied().fold(samples[0], pick));
    let range = if samples.len() > 1 { format!(" ({} to {})", figure(least), figure(most)) } else { String::new() };
    format!("{}{unit}{range}", figure(median(samples)))
}
