//! Strings and regular expressions. Indexes count characters.

use crate::schema::cel::Value::{self, Int, String as Text};
use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result};
use crate::schema::pattern::Pattern;

pub const SIGNATURES: &str = "
    .contains .startsWith .endsWith .matches matches: string string -> bool
    .find: string string -> string
    .findAll .split: string string -> [string]
    .findAll .split: string string int -> [string]
    .charAt .substring: string int -> string
    .substring: string int int -> string
    .indexOf .lastIndexOf: string string -> int
    .indexOf .lastIndexOf: string string int -> int
    .lowerAscii .upperAscii .trim strings.quote: string -> string
    .replace: string string string -> string
    .replace: string string string int -> string
    .join: [string] -> string
    .join: [string] string -> string";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &Meter) -> Result<Value<'a>> {
    Ok(match (name, arguments) {
        ("contains", [Text(text), Text(part)]) => text.contains(&**part).into(),
        ("startsWith", [Text(text), Text(part)]) => text.starts_with(&**part).into(),
        ("endsWith", [Text(text), Text(part)]) => text.ends_with(&**part).into(),
        ("matches" | "find" | "findAll", [Text(text), pattern, rest @ ..]) => match pattern {
            Value::Pattern(source) => {
                search(name, text, &*meter.literal_pattern(source)?, source.len(), limit(rest)?, meter)?
            }
            Text(source) => search(name, text, &*meter.compile(source)?, source.len(), limit(rest)?, meter)?,
            _ => return Err(Error::NoOverload),
        },
        ("charAt", [Text(text), Int(index)]) => {
            text[offset(text, *index)?..].chars().take(1).collect::<String>().into()
        }
        ("substring", [Text(text), Int(start)]) => text[offset(text, *start)?..].into(),
        ("substring", [Text(text), Int(start), Int(end)]) => {
            let part = text.get(offset(text, *start)?..offset(text, *end)?);
            part.ok_or_else(|| Error::failed(format_args!("invalid substring range. start: {start}, end: {end}")))?
                .into()
        }
        ("indexOf", [Text(text), Text(part)]) => index_at(text, text.find(&**part)),
        ("lastIndexOf", [Text(text), Text(part)]) => index_at(text, text.rfind(&**part)),
        ("indexOf", [Text(text), Text(part), Int(from)]) => {
            let from = offset(text, *from)?;
            index_at(text, text[from..].find(&**part).map(|found| from + found))
        }
        ("lastIndexOf", [Text(text), Text(part), Int(from)]) => {
            index_at(text, text[..text.floor_char_boundary(offset(text, *from)? + part.len())].rfind(&**part))
        }
        ("lowerAscii", [Text(text)]) => text.to_ascii_lowercase().into(),
        ("upperAscii", [Text(text)]) => text.to_ascii_uppercase().into(),
        ("trim", [Text(text)]) => text.trim().into(),
        ("strings.quote", [Text(text)]) => quote(text).into(),
        ("replace", [Text(text), Text(from), Text(to), rest @ ..]) => {
            let most = limit(rest)?;
            meter.charge_bytes(text.matches(&**from).take(most).count().saturating_mul(to.len()))?;
            text.replacen(&**from, to, most).into()
        }
        ("split", [Text(text), Text(separator), rest @ ..]) => split(text, separator, limit(rest)?, meter)?,
        ("join", [Value::List(list), rest @ ..]) => {
            let separator = rest.first().map_or(Some(""), Value::as_str).ok_or(Error::NoOverload)?;
            let items = list.to_vec(meter)?;
            let parts: Vec<_> = items.iter().map(Value::as_str).collect::<Option<_>>().ok_or(Error::NoOverload)?;
            meter.charge_bytes(parts.iter().map(|part| part.len() + separator.len()).sum())?;
            parts.join(separator).into()
        }
        _ => return Err(Error::NoOverload),
    })
}

/// An optional last argument that limits the results. A negative one does not.
fn limit(rest: &[Value]) -> Result<usize> {
    match rest {
        [] => Ok(usize::MAX),
        [Int(most)] => Ok(usize::try_from(*most).unwrap_or(usize::MAX)),
        _ => Err(Error::NoOverload),
    }
}

fn offset(text: &str, index: i64) -> Result<usize> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let found = usize::try_from(index).ok().and_then(|index| offsets.nth(index));
    found.ok_or_else(|| Error::failed(format_args!("index out of range: {index}")))
}

fn index_at<'a>(text: &str, offset: Option<usize>) -> Value<'a> {
    offset.map_or(Int(-1), |offset| text[..offset].chars().count().into())
}

fn search<'a>(name: &str, text: &str, regex: &Pattern, length: usize, most: usize, meter: &Meter) -> Result<Value<'a>> {
    meter.charge((text.len() + 1).div_ceil(10).saturating_mul(length.div_ceil(4)))?;
    match name {
        "matches" => Ok(regex.is_match(text).into()),
        "find" => Ok(regex.find_all(text, |found| found.next()).unwrap_or_default().into()),
        // Each search may read on to the end of the text.
        _ => regex.find_all(text, |found| paid_list(found.take(most), 1 + text.len() / 1000, meter)),
    }
}

fn split<'a>(text: &str, separator: &str, most: usize, meter: &Meter) -> Result<Value<'a>> {
    if !separator.is_empty() {
        return paid_list(text.splitn(most, separator), 1, meter);
    }
    let letters = text.char_indices().take(most).enumerate().map(|(index, (start, letter))| {
        if index + 1 == most { &text[start..] } else { &text[start..start + letter.len_utf8()] }
    });
    paid_list(letters, 1, meter)
}

fn paid_list<'a, 't>(parts: impl Iterator<Item = &'t str>, price: usize, meter: &Meter) -> Result<Value<'a>> {
    parts.map(|part| meter.charge(price).map(|()| part)).collect::<Result<Vec<_>>>().map(Value::list)
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".chars().zip("abfnrtv\\\"".chars()).find(|(special, _)| *special == letter) {
            Some((_, escape)) => quoted.extend(['\\', escape]),
            None => quoted.push(letter),
        }
    }
    quoted + "\""
}
