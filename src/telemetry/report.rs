//! A snapshot of the metrics, as data that replicas can send each other and as the text that Prometheus reads.

use std::fmt;
use std::marker::PhantomData;

use compact_str::CompactString;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MetricFamilies(Vec<Family>);

#[derive(Debug, Serialize, Deserialize)]
struct Family {
    name: String,
    help: String,
    kind: FamilyKind,
    series: Vec<(Vec<(CompactString, CompactString)>, Sample)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum FamilyKind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Sample {
    Number(f64),
    Distribution(Distribution),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Distribution {
    pub sum: f64,
    pub bounds: Vec<f64>,
    /// The count of each bucket, followed by the count above the last bound.
    pub counts: Vec<u64>,
}

impl From<f64> for Sample {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<Distribution> for Sample {
    fn from(distribution: Distribution) -> Self {
        Self::Distribution(distribution)
    }
}

/// One metric of a report, whose series have values of the type `T`.
pub struct Metric<'a, T>(&'a mut Family, PhantomData<T>);

impl<T: Into<Sample>> Metric<'_, T> {
    pub fn add<const N: usize>(&mut self, labels: [(&str, &str); N], value: T) {
        self.0.series.push((labels.map(|(name, text)| (name.into(), text.into())).into(), value.into()));
    }
}

impl MetricFamilies {
    /// Its series are named `NAME_total`.
    pub fn counter(&mut self, name: &str, help: &str) -> Metric<'_, f64> {
        Metric(self.family(name, help, FamilyKind::Counter), PhantomData)
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> Metric<'_, f64> {
        Metric(self.family(name, help, FamilyKind::Gauge), PhantomData)
    }

    pub fn histogram(&mut self, name: &str, help: &str) -> Metric<'_, Distribution> {
        Metric(self.family(name, help, FamilyKind::Histogram), PhantomData)
    }

    fn family(&mut self, name: &str, help: &str, kind: FamilyKind) -> &mut Family {
        let at = self.0.iter().position(|family| family.name == name).unwrap_or_else(|| {
            self.0.push(Family { name: name.to_owned(), help: help.to_owned(), kind, series: Vec::new() });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    /// Adds the series of another report, each with one more label.
    pub fn absorb(&mut self, other: Self, label: &str, text: &str) {
        for Family { name, help, kind, mut series } in other.0 {
            series.iter_mut().for_each(|(labels, _)| labels.push((label.into(), text.into())));
            // Another version of Lodger may use the same name for another type of metric.
            let own = self.family(&name, &help, kind);
            if own.kind == kind {
                own.series.extend(series);
            }
        }
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut out) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string does not fail.
        let _ = text::encode(&mut out, &registry);
        out
    }
}

impl Collector for MetricFamilies {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let written = match kind {
                FamilyKind::Counter => MetricType::Counter,
                FamilyKind::Gauge => MetricType::Gauge,
                FamilyKind::Histogram => MetricType::Histogram,
            };
            let mut family = encoder.encode_descriptor(name, help, None, written)?;
            for (labels, sample) in series {
                let labels: Vec<_> = labels.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
                let mut one = family.encode_family(&labels)?;
                match sample {
                    Sample::Number(number) if *kind == FamilyKind::Counter => ConstCounter::new(*number).encode(one)?,
                    Sample::Number(number) => one.encode_gauge(number)?,
                    Sample::Distribution(Distribution { sum, bounds, counts }) => {
                        let buckets: Vec<_> =
                            bounds.iter().copied().chain([f64::INFINITY]).zip(counts.iter().copied()).collect();
                        one.encode_histogram::<NoLabelSet>(*sum, counts.iter().sum(), &buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
