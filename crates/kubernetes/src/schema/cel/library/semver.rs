//! Semantic versions.

use std::rc::Rc;

use crate::schema::cel::budget::Meter;
use crate::schema::cel::value::Semver;
use crate::schema::cel::{Error, Result, Value};

pub const SIGNATURES: &str = "
    isSemver: string -> bool
    isSemver: string bool -> bool
    semver: string -> Semver
    semver: string bool -> Semver
    .major .minor .patch: Semver -> int
    .isGreaterThan .isLessThan: Semver Semver -> bool
    .compareTo: Semver Semver -> int";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], _: &Meter) -> Result<Value<'a>> {
    Ok(match (name, arguments) {
        ("semver" | "isSemver", [Value::String(text), rest @ ..]) => {
            match Semver::parse(text, matches!(rest, [Value::Bool(true)])) {
                version if name == "isSemver" => version.is_some().into(),
                Some(version) => Value::Semver(Rc::new(version)),
                None => return Err(Error::failed(format_args!("\"{:.256}\" is not a semantic version", &**text))),
            }
        }
        ("major", [Value::Semver(version)]) => version.numbers[0].into(),
        ("minor", [Value::Semver(version)]) => version.numbers[1].into(),
        ("patch", [Value::Semver(version)]) => version.numbers[2].into(),
        ("isGreaterThan", [Value::Semver(one), Value::Semver(two)]) => one.compare(two).is_gt().into(),
        ("isLessThan", [Value::Semver(one), Value::Semver(two)]) => one.compare(two).is_lt().into(),
        ("compareTo", [Value::Semver(one), Value::Semver(two)]) => Value::Int(one.compare(two) as i64),
        _ => return Err(Error::NoOverload),
    })
}
