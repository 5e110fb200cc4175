//! Sets of a Job's completion indexes, written as in `1,3-5,7`.

use std::ops::RangeInclusive;

/// Reads a set whose indexes rise and are all below `completions`.
pub fn parse(text: &str, completions: i32) -> Result<Vec<RangeInclusive<i32>>, String> {
    let mut ranges: Vec<RangeInclusive<i32>> = Vec::new();
    for part in text.split(',').filter(|_| !text.is_empty()) {
        let range = parse_range(part, completions)?;
        if let Some(previous) = ranges.last() {
            rises(*previous.end(), *range.start())?;
        }
        ranges.push(range);
    }
    Ok(ranges)
}

fn parse_range(text: &str, completions: i32) -> Result<RangeInclusive<i32>, String> {
    let index = |digits: &str| {
        let index: i64 =
            digits.parse().map_err(|_| format!("cannot convert string to integer for index: {digits:?}"))?;
        i32::try_from(index)
            .ok()
            .filter(|index| *index < completions)
            .ok_or_else(|| format!("too large index: {digits:?}"))
    };
    match text.split_once('-') {
        None => index(text).map(|only| only..=only),
        Some((_, last)) if last.contains('-') => Err(format!(
            "the fragment {text:?} violates the requirement that an index interval can have at most two parts separated by '-'"
        )),
        Some((first, last)) => {
            let (first, last) = (index(first)?, index(last)?);
            rises(first, last).map(|()| first..=last)
        }
    }
}

fn rises(previous: i32, current: i32) -> Result<(), String> {
    if previous < current {
        Ok(())
    } else {
        Err(format!("non-increasing order, previous: {previous}, current: {current}"))
    }
}

pub fn count(set: &[RangeInclusive<i32>]) -> i32 {
    set.iter().map(|range| range.end() - range.start() + 1).sum()
}

/// The least index that is in both sets.
pub fn first_shared(a: &[RangeInclusive<i32>], b: &[RangeInclusive<i32>]) -> Option<i32> {
    a.iter().find_map(|range| {
        let other = b.get(b.partition_point(|other| other.end() < range.start()))?;
        (other.start() <= range.end()).then(|| *range.start().max(other.start()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_read_counted_and_compared() {
        let (a, b) = (parse("1,3-5,9", 10).unwrap(), parse("0,2,4-8", 10).unwrap());
        assert_eq!((count(&a), first_shared(&a, &b), first_shared(&a, &[6..=8, 10..=11])), (5, Some(4), None));
        assert_eq!(parse("", 1), Ok(vec![]));
        assert_eq!(parse("1-3,3", 10).unwrap_err(), "non-increasing order, previous: 3, current: 3");
        assert_eq!(parse("10", 10).unwrap_err(), r#"too large index: "10""#);
    }
}
