//! `"%s".format([...])`.

use super::conversions::text;
use super::strings::quote;
use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result, Value};

pub const SIGNATURES: &str = ".format: string [dyn] -> string";

const MAX_PRECISION: usize = 100;

pub fn call<'a>(_: &str, arguments: &[Value<'a>], meter: &Meter) -> Result<Value<'a>> {
    let [Value::String(template), Value::List(values)] = arguments else { return Err(Error::NoOverload) };
    let (mut out, mut rest, mut used) = (String::new(), &**template, 0);
    while let Some((before, clause)) = rest.split_once('%') {
        out.push_str(before);
        let from_verb =
            clause.strip_prefix('.').map_or(clause, |digits| digits.trim_start_matches(|c: char| c.is_ascii_digit()));
        let precision = clause[..clause.len() - from_verb.len()].trim_start_matches('.').parse().unwrap_or(6);
        let verb = from_verb.chars().next().ok_or_else(|| Error::failed("unexpected end of string"))?;
        rest = &from_verb[verb.len_utf8()..];
        if verb == '%' {
            out.push('%');
            continue;
        }
        let value =
            values.get(used, meter).ok_or_else(|| Error::failed(format_args!("index {used} out of range")))??;
        let piece = clause_text(verb, usize::min(precision, MAX_PRECISION), &value, meter)?;
        meter.charge(1 + piece.len() / 10)?;
        out.push_str(&piece);
        used += 1;
    }
    Ok((out + rest).into())
}

fn clause_text(verb: char, precision: usize, value: &Value, meter: &Meter) -> Result<String> {
    let whole = match *value {
        Value::Int(number) => Some(i128::from(number)),
        Value::Uint(number) => Some(number.into()),
        Value::Bool(flag) if verb == 'b' => Some(flag.into()),
        _ => None,
    };
    let (sign, size) = (if whole.is_some_and(i128::is_negative) { "-" } else { "" }, whole.map(i128::unsigned_abs));
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(match (verb, value, size) {
        ('s', ..) => display(value, false, meter)?,
        ('d', _, Some(size)) => format!("{sign}{size}"),
        ('b', _, Some(size)) => format!("{sign}{size:b}"),
        ('o', _, Some(size)) => format!("{sign}{size:o}"),
        ('x', _, Some(size)) => format!("{sign}{size:x}"),
        ('x', Value::String(text), _) => hex(text.as_bytes()),
        ('x', Value::Bytes(bytes), _) => hex(bytes),
        ('X', ..) => clause_text('x', precision, value, meter)?.to_uppercase(),
        ('f', Value::Double(number), _) => format!("{number:.precision$}"),
        ('e', Value::Double(number), _) => format!("{number:.precision$e}"),
        _ => {
            return Err(Error::failed(format_args!(
                "error during formatting: %{verb} cannot show a {}",
                value.type_name()
            )));
        }
    })
}

/// Within a list or a map, values are written as literals.
fn display(value: &Value, is_inner: bool, meter: &Meter) -> Result<String> {
    meter.charge_bytes(value.bytes())?;
    let inner = |value: &Value| meter.nested(|| display(value, true, meter));
    Ok(match value {
        Value::Null => "null".to_owned(),
        Value::Type(name) => (*name).to_owned(),
        Value::List(list) => {
            format!("[{}]", list.items(meter).map(|item| inner(&item?)).collect::<Result<Vec<_>>>()?.join(", "))
        }
        Value::Map(map) => {
            let entry = |(key, value)| Ok(format!("{}:{}", inner(&key)?, inner(&value)?));
            format!("{{{}}}", map.entries(meter).map(|pair| entry(pair?)).collect::<Result<Vec<_>>>()?.join(", "))
        }
        Value::String(text) if is_inner => quote(text),
        Value::Double(number) if is_inner => format!("{number:.6}"),
        Value::Bytes(_) if is_inner => format!("b{}", quote(&text(value)?)),
        Value::Duration(_) if is_inner => format!("duration(\"{}\")", text(value)?),
        Value::Timestamp(_) if is_inner => format!("timestamp(\"{}\")", text(value)?),
        _ => text(value)?,
    })
}
