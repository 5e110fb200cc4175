//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use jiff::SignedDuration;

use crate::schema::cel::budget::Meter;
use crate::schema::cel::collections::position;
use crate::schema::cel::{Error, List, Result, Value};

pub const SIGNATURES: &str = "
    .isSorted: [int]|[uint]|[double]|[bool]|[string]|[bytes]|[duration]|[timestamp] -> bool
    .sort: [int]|[uint]|[double]|[bool]|[string]|[bytes]|[duration]|[timestamp] -> =
    .sum .min .max: [A] -> A
    .indexOf .lastIndexOf: [A] A -> int
    .first .last: [A] -> ?A
    .reverse .distinct: [A] -> [A]
    .slice: [A] int int -> [A]
    .flatten: [[A]] -> [A]
    .flatten: [dyn] int -> [dyn]
    lists.range: int -> [int]
    optional.unwrap .unwrapOpt: [?A] -> [A]
    sets.contains sets.equivalent sets.intersects: [A] [A] -> bool";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &Meter) -> Result<Value<'a>> {
    let (list, rest) = match arguments {
        [Value::List(list), rest @ ..] => (list, rest),
        [Value::Int(count)] if name == "lists.range" => {
            meter.charge(usize::try_from(*count).unwrap_or(0))?;
            return Ok(Value::list(0..*count));
        }
        _ => return Err(Error::NoOverload),
    };
    let items = || list.to_vec(meter);
    Ok(match (name, rest) {
        ("first", []) => Value::optional(list.get(0, meter).transpose()?),
        ("last", []) => Value::optional(list.get(list.len().wrapping_sub(1), meter).transpose()?),
        ("isSorted", []) => {
            position(items()?.windows(2).map(Ok), |pair| Ok(order(&pair[0], &pair[1], meter)?.is_gt()))?
                .is_none()
                .into()
        }
        ("sort", []) => sorted(items()?.into_iter().map(|item| (item.clone(), item)).collect(), meter)?,
        ("sum", []) => sum(list, meter)?,
        ("min" | "max", []) => extreme(list, name, meter)?,
        ("indexOf", [wanted]) => {
            position(list.items(meter), |item| item.equals(wanted, meter))?.map_or(Value::Int(-1), Value::from)
        }
        ("lastIndexOf", [wanted]) => {
            let from_end = position(items()?.iter().rev().map(Ok), |item| item.equals(wanted, meter))?;
            from_end.map_or(Value::Int(-1), |from_end| (list.len() - 1 - from_end).into())
        }
        ("reverse", []) => Value::list(items()?.into_iter().rev()),
        ("distinct", []) => distinct(list, meter)?,
        ("slice", [Value::Int(start), Value::Int(end)]) => {
            let (items, range) = (items()?, usize::try_from(*start).ok().zip(usize::try_from(*end).ok()));
            let part = range.and_then(|(start, end)| items.get(start..end));
            let fault = || Error::failed(format_args!("cannot slice({start}, {end}), list is length {}", items.len()));
            Value::list(part.ok_or_else(fault)?.to_vec())
        }
        ("flatten", []) => Value::list(flatten(list, 1, meter)?),
        ("flatten", [Value::Int(..0)]) => return Err(Error::failed("level must be non-negative")),
        ("flatten", [Value::Int(levels)]) => Value::list(flatten(list, *levels, meter)?),
        ("optional.unwrap" | "unwrapOpt", []) => Value::list(items()?.into_iter().filter_map(|item| match item {
            Value::Optional(value) => value.map(|value| (*value).clone()),
            other => Some(other),
        })),
        ("sets.contains", [Value::List(other)]) => includes(list, other, meter)?.into(),
        ("sets.equivalent", [Value::List(other)]) => {
            (includes(list, other, meter)? && includes(other, list, meter)?).into()
        }
        ("sets.intersects", [Value::List(other)]) => {
            position(other.items(meter), |item| list.contains(&item, meter))?.is_some().into()
        }
        _ => return Err(Error::NoOverload),
    })
}

fn order<'a>(one: &Value<'a>, two: &Value<'a>, meter: &Meter) -> Result<Ordering> {
    meter.charge_bytes(one.bytes().min(two.bytes()))?;
    one.compare(two)
}

/// The first of each pair, in the order of the seconds.
pub fn sorted<'a>(mut pairs: Vec<(Value<'a>, Value<'a>)>, meter: &Meter) -> Result<Value<'a>> {
    let rounds = pairs.len().max(1).ilog2() as usize;
    for (_, key) in &pairs {
        meter.charge(rounds * (1 + key.bytes() / 10))?;
        // The order must be total.
        key.compare(key)?;
        if key.type_name() != pairs[0].1.type_name() {
            return Err(Error::failed("list elements must have the same type"));
        }
    }
    pairs.sort_by(|(_, one), (_, two)| one.compare(two).unwrap_or(Ordering::Equal));
    Ok(Value::list(pairs.into_iter().map(|(item, _)| item)))
}

fn sum<'a>(list: &List<'a>, meter: &Meter) -> Result<Value<'a>> {
    let zero = match list.get(0, meter).transpose()? {
        None | Some(Value::Int(_)) => Value::Int(0),
        Some(Value::Uint(_)) => Value::Uint(0),
        Some(Value::Double(_)) => Value::Double(0.0),
        Some(Value::Duration(_)) => Value::Duration(SignedDuration::ZERO),
        Some(_) => return Err(Error::NoOverload),
    };
    list.items(meter).try_fold(zero, |sum, item| super::call("_+_", &[sum, item?], meter))
}

fn extreme<'a>(list: &List<'a>, name: &str, meter: &Meter) -> Result<Value<'a>> {
    let (mut items, better) = (list.items(meter), if name == "min" { Ordering::Less } else { Ordering::Greater });
    let first = items.next().ok_or_else(|| Error::failed(format_args!("{name} called on empty list")))??;
    items.try_fold(first, |best, item| {
        item.and_then(|item| Ok(if order(&item, &best, meter)? == better { item } else { best }))
    })
}

fn distinct<'a>(list: &List<'a>, meter: &Meter) -> Result<Value<'a>> {
    let mut kept: Vec<Value> = Vec::new();
    for item in list.items(meter) {
        let item = item?;
        meter.charge(kept.len())?;
        if position(kept.iter().map(Ok), |own| own.equals(&item, meter))?.is_none() {
            kept.push(item);
        }
    }
    Ok(Value::list(kept))
}

fn flatten<'a>(list: &List<'a>, levels: i64, meter: &Meter) -> Result<Vec<Value<'a>>> {
    let mut flat = Vec::new();
    for item in list.items(meter) {
        match item? {
            Value::List(inner) if levels > 0 => flat.extend(meter.nested(|| flatten(&inner, levels - 1, meter))?),
            other => flat.push(other),
        }
    }
    Ok(flat)
}

fn includes<'a>(whole: &List<'a>, part: &List<'a>, meter: &Meter) -> Result<bool> {
    Ok(position(part.items(meter), |item| Ok(!whole.contains(&item, meter)?))?.is_none())
}
