//! Operators, sizes and optionals.

use super::describe_key;
use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result, Value};

pub const SIGNATURES: &str = "
    _?_:_: bool A A -> A
    _&&_ _||_: bool bool -> bool
    !_: bool -> bool
    -_: int|double -> =
    _==_ _!=_: A A -> bool
    _<_ _<=_ _>_ _>=_: int|uint|double int|uint|double -> bool
    _<_ _<=_ _>_ _>=_: bool|string|bytes|duration|timestamp = -> bool
    _+_ _-_ _*_ _/_: int|uint|double = -> =
    _%_: int|uint = -> =
    _+_: string|bytes|[A] = -> =
    @in: A [A]|{A,B} -> bool
    _[_]: [A] int -> A
    _[_]: {A,B} A -> B
    _[_] _[?_]: ?[A] int -> ?A
    _[_] _[?_]: ?{A,B} A -> ?B
    _[?_]: [A] int -> ?A
    _[?_]: {A,B} A -> ?B
    size .size: string|bytes|[A]|{A,B} -> int
    optional.of optional.ofNonZeroValue: A -> ?A
    optional.none: -> ?A
    .hasValue: ?A -> bool
    .value: ?A -> A
    .or: ?A ?A -> ?A
    .orValue: ?A A -> A";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &Meter) -> Result<Value<'a>> {
    Ok(match (name, arguments) {
        ("!_", [Value::Bool(flag)]) => (!flag).into(),
        ("-_", [Value::Int(number)]) => number.checked_neg().ok_or_else(|| Error::failed("integer overflow"))?.into(),
        ("-_", [Value::Double(number)]) => Value::Double(-number),
        ("_==_", [one, two]) => one.equals(two, meter)?.into(),
        ("_!=_", [one, two]) => (!one.equals(two, meter)?).into(),
        ("_<_", [one, two]) => one.compare(two)?.is_lt().into(),
        ("_<=_", [one, two]) => one.compare(two)?.is_le().into(),
        ("_>_", [one, two]) => one.compare(two)?.is_gt().into(),
        ("_>=_", [one, two]) => one.compare(two)?.is_ge().into(),
        ("@in", [item, Value::List(list)]) => list.contains(item, meter)?.into(),
        ("@in", [key, Value::Map(map)]) => map.get(key, meter).is_some().into(),
        ("_[_]" | "_[?_]", [holder, key]) => index(holder, key, name == "_[?_]", meter)?,
        ("size", [Value::String(text)]) => text.chars().count().into(),
        ("size", [Value::Bytes(bytes)]) => bytes.len().into(),
        ("size", [Value::List(list)]) => list.len().into(),
        ("size", [Value::Map(map)]) => map.len().into(),
        ("optional.of", [value]) => Value::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Value::optional((!is_zero(value)).then(|| value.clone())),
        ("optional.none", []) => Value::Optional(None),
        ("hasValue", [Value::Optional(value)]) => value.is_some().into(),
        ("value", [Value::Optional(Some(value))]) => (**value).clone(),
        ("value", [Value::Optional(None)]) => return Err(Error::failed("optional.none() dereference")),
        ("_+_", [Value::String(one), Value::String(two)]) => [&**one, two].concat().into(),
        ("_+_", [Value::Bytes(one), Value::Bytes(two)]) => Value::Bytes([&**one, two].concat().into()),
        ("_+_", [Value::List(one), Value::List(two)]) => Value::List(one.concat(two, meter)?),
        (_, [Value::Int(one), Value::Int(two)]) => Value::Int(whole(name, *one, *two, "integer overflow")?),
        (_, [Value::Uint(one), Value::Uint(two)]) => Value::Uint(whole(name, *one, *two, "unsigned integer overflow")?),
        ("_+_", [Value::Double(one), Value::Double(two)]) => Value::Double(one + two),
        ("_-_", [Value::Double(one), Value::Double(two)]) => Value::Double(one - two),
        ("_*_", [Value::Double(one), Value::Double(two)]) => Value::Double(one * two),
        ("_/_", [Value::Double(one), Value::Double(two)]) => Value::Double(one / two),
        _ => return Err(Error::NoOverload),
    })
}

fn whole<N: Into<i128> + TryFrom<i128>>(operator: &str, one: N, two: N, overflow: &str) -> Result<N> {
    let (one, two): (i128, i128) = (one.into(), two.into());
    let exact = match operator {
        "_+_" => one.checked_add(two),
        "_-_" => one.checked_sub(two),
        "_*_" => one.checked_mul(two),
        "_/_" => Some(one.checked_div(two).ok_or_else(|| Error::failed("division by zero"))?),
        "_%_" => Some(one.checked_rem(two).ok_or_else(|| Error::failed("modulus by zero"))?),
        _ => return Err(Error::NoOverload),
    };
    exact.and_then(|exact| N::try_from(exact).ok()).ok_or_else(|| Error::failed(overflow))
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) | Value::Int(0) | Value::Uint(0) | Value::Double(0.0) => true,
        Value::String(_) | Value::Bytes(_) => value.bytes() == 0,
        Value::List(list) => list.len() == 0,
        Value::Map(map) => map.len() == 0,
        Value::Duration(duration) => duration.is_zero(),
        _ => false,
    }
}

/// What a map, a list or an optional one holds under a key, if anything.
pub fn member<'a>(holder: &Value<'a>, key: &Value<'a>, meter: &Meter) -> Result<Option<Value<'a>>> {
    match (holder, key) {
        (Value::Optional(Some(holder)), _) => return member(holder, key, meter),
        (Value::Map(map), _) => map.get(key, meter),
        (Value::List(list), Value::Int(index)) => usize::try_from(*index).ok().and_then(|index| list.get(index, meter)),
        (Value::List(list), Value::Uint(index)) => {
            usize::try_from(*index).ok().and_then(|index| list.get(index, meter))
        }
        (Value::List(_), _) => return Err(Error::NoOverload),
        (Value::Extern(holder), Value::String(name)) => holder.field(name),
        _ => None,
    }
    .transpose()
}

/// Whatever is taken from an optional is optional too.
pub fn index<'a>(holder: &Value<'a>, key: &Value<'a>, is_optional: bool, meter: &Meter) -> Result<Value<'a>> {
    match (member(holder, key, meter)?, holder) {
        (found, _) if is_optional || matches!(holder, Value::Optional(_)) => Ok(Value::optional(found)),
        (Some(found), _) => Ok(found),
        (None, Value::List(_)) => Err(Error::failed(format_args!("index out of bounds: {}", describe_key(key)))),
        (None, _) => Err(Error::failed(format_args!("no such key: {}", describe_key(key)))),
    }
}
