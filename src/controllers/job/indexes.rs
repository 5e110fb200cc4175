//! A set of completion indexes, which may be far too many to list one by one.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use crate::kinds::workload::job::indexes;

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexes(Vec<RangeInclusive<i32>>);

impl Indexes {
    /// Parses a set, leaving out the indexes that a scaled-down Job no longer has.
    pub fn parse(text: &str, completions: i32) -> Self {
        let mut set = Self::default();
        for range in indexes::parse(text, i32::MAX).unwrap_or_default() {
            if *range.start() < completions {
                set.add(*range.start()..=*range.end().min(&(completions - 1)));
            }
        }
        set
    }

    pub fn add(&mut self, range: RangeInclusive<i32>) {
        let (first, last) = range.into_inner();
        let from = self.0.partition_point(|own| *own.end() < first - 1);
        let to = self.0.partition_point(|own| own.start() - 1 <= last);
        let merged = self.0[from..to]
            .iter()
            .fold(first..=last, |all, own| *all.start().min(own.start())..=*all.end().max(own.end()));
        self.0.splice(from..to, [merged]);
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut all = self.clone();
        other.0.iter().for_each(|range| all.add(range.clone()));
        all
    }

    pub fn contains(&self, index: i32) -> bool {
        self.0.get(self.0.partition_point(|own| *own.end() < index)).is_some_and(|own| own.contains(&index))
    }

    pub fn count(&self) -> i64 {
        indexes::count(&self.0).into()
    }

    /// The indexes below `completions` that are not in the set.
    pub fn missing(&self, completions: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end() + 1));
        let ends = self.0.iter().map(|range| *range.start()).chain([completions]);
        starts.zip(ends).flat_map(|(start, end)| start..end)
    }
}

impl Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, range) in self.0.iter().enumerate() {
            let (comma, first, last) = (if at == 0 { "" } else { "," }, range.start(), range.end());
            match last - first {
                0 => write!(f, "{comma}{first}"),
                1 => write!(f, "{comma}{first},{last}"),
                _ => write!(f, "{comma}{first}-{last}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_and_leave_gaps() {
        let mut set = Indexes::parse("0,1,3,7-20,30", 10);
        assert_eq!((set.to_string(), set.missing(11).collect::<Vec<_>>()), ("0,1,3,7-9".into(), vec![2, 4, 5, 6, 10]));
        [2, 5, 8].into_iter().for_each(|index| set.add(index..=index));
        assert_eq!((set.to_string(), set.count()), ("0-3,5,7-9".into(), 8));
        assert_eq!([3, 4, 9, 10].map(|index| set.contains(index)), [true, false, true, false]);
        assert_eq!(set.union(&Indexes::parse("4-6", 10)).to_string(), "0-9");
    }
}
