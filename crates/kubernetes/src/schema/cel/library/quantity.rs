//! Quantities.

use std::rc::Rc;

use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result, Value};
use crate::schema::quantity::Quantity;

pub const SIGNATURES: &str = "
    isQuantity: string -> bool
    quantity: string -> Quantity
    .isInteger: Quantity -> bool
    .asInteger .sign sign: Quantity -> int
    .asApproximateFloat: Quantity -> double
    .add .sub: Quantity Quantity|int -> Quantity
    .isGreaterThan .isLessThan: Quantity Quantity -> bool
    .compareTo: Quantity Quantity -> int";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], _: &Meter) -> Result<Value<'a>> {
    let wrap = |amount| Value::Quantity(Rc::new(amount));
    let (amount, other) = match arguments {
        [Value::String(text)] if name == "isQuantity" => return Ok(text.parse::<Quantity>().is_ok().into()),
        [Value::String(text)] if name == "quantity" => return text.parse().map(wrap).map_err(Error::failed),
        [Value::Quantity(amount)] => (**amount, Quantity::ZERO),
        [Value::Quantity(amount), Value::Quantity(other)] => (**amount, **other),
        [Value::Quantity(amount), Value::Int(other)] => (**amount, Quantity::from(*other)),
        _ => return Err(Error::NoOverload),
    };
    let exact = Some(amount.value()).filter(|whole| Quantity::from(*whole) == amount);
    Ok(match name {
        "isInteger" => exact.is_some().into(),
        "asInteger" => exact.ok_or_else(|| Error::failed("cannot convert value to integer"))?.into(),
        "asApproximateFloat" => Value::Double(amount.approximate()),
        "add" => wrap(amount + other),
        "sub" => wrap(amount - other),
        "isGreaterThan" => (amount > other).into(),
        "isLessThan" => (amount < other).into(),
        "sign" | "compareTo" => Value::Int(amount.cmp(&other) as i64),
        _ => return Err(Error::NoOverload),
    })
}
