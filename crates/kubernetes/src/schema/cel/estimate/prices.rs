//! What Kubernetes expects each function to cost, and how large it expects the result to be.

use super::{ANY, literal_size, sum};
use crate::schema::cel::Type;
use crate::schema::cel::syntax::Literal;

/// An argument, or the receiver of a method.
pub struct Operand<'a, 's> {
    pub size: u64,
    /// The size of each item, if the operand is a list.
    pub element_size: u64,
    pub own_type: Type<'s>,
    pub literal: Option<&'a Literal>,
}

impl Operand<'_, '_> {
    fn is(&self, names: &[&str]) -> bool {
        matches!(self.own_type, Type::Named(name) if names.contains(&name))
    }

    fn may_be(&self, names: &[&str]) -> bool {
        self.is(names) || matches!(self.own_type, Type::Dyn)
    }
}

const TEXT: &[&str] = &["string", "bytes"];

fn share(size: u64, factor: f64) -> u64 {
    (size as f64 * factor).ceil() as u64
}

/// The cost of reading this many characters once.
fn reading(size: u64) -> u64 {
    share(size, 0.1)
}

fn searching(text: &Operand, pattern: &Operand) -> u64 {
    reading(text.size.saturating_add(1)).saturating_mul(share(pattern.size, 0.25))
}

/// The price of a call beyond that of its operands, and the size of its result.
pub fn of(name: &str, is_method: bool, operands: &[Operand]) -> (u64, Option<u64>) {
    match (name, operands) {
        ("_+_", [one, other]) => {
            let size = sum([one.size, other.size]);
            match (&one.own_type, &other.own_type) {
                _ if one.may_be(TEXT) && other.may_be(TEXT) => (reading(size), Some(size)),
                (Type::List(_), _) | (_, Type::List(_)) => (1, Some(size)),
                _ => (1, None),
            }
        }
        ("url", [text]) | ("lowerAscii" | "upperAscii" | "substring" | "trim", [text, ..]) => {
            (reading(text.size), Some(text.size))
        }
        ("bytes", [text]) if text.may_be(&["string"]) => (reading(text.size), Some(text.size.saturating_mul(4))),
        ("string", [bytes]) if bytes.may_be(&["bytes"]) => (reading(bytes.size), Some(bytes.size)),
        ("strings.quote", [text]) => (reading(text.size), Some(sum([text.size, text.size, 2]))),
        ("find" | "findAll", [text, pattern, ..]) => (searching(text, pattern), Some(text.size)),
        ("replace", [text, old, new, ..]) => {
            let size = match old.literal.map_or(0, literal_size) {
                0 => sum([text.size.saturating_add(1).saturating_mul(new.size), text.size]),
                shortest if new.size <= shortest => text.size,
                shortest => text.size.div_ceil(shortest).saturating_mul(new.size),
            };
            (share(text.size, 0.2), Some(size))
        }
        ("split", [text, _, Operand { literal: Some(Literal::Int(most)), .. }]) => {
            (share(text.size, 0.2), Some(u64::try_from(*most).unwrap_or(ANY)))
        }
        ("split", [text, ..]) => (share(text.size, 0.2), Some(text.size)),
        ("join", [list, separator @ ..]) => {
            let between = separator.first().map_or(0, |own| own.size.saturating_mul(list.size.saturating_sub(1)));
            let items = if matches!(list.own_type, Type::List(_)) { list.element_size } else { 0 };
            let size = sum([list.size.saturating_mul(items), between]);
            (reading(size), Some(size))
        }
        _ => (price(name, is_method, operands), None),
    }
}

/// The cost of a function whose result has no size, or a size that Kubernetes does not track.
fn price(name: &str, is_method: bool, operands: &[Operand]) -> u64 {
    let parsing = |own: &Operand| if own.may_be(&["string"]) { reading(own.size) } else { 0 };
    match (name, operands) {
        ("_&&_" | "_||_", _) => 0,
        ("_==_", [one, _]) if one.is(&["net.IP", "net.CIDR", "kubernetes.Quantity", "kubernetes.Semver"]) => 1,
        ("_==_", [one, _]) if one.is(&["kubernetes.NamedFormat"]) => 7,
        ("_==_", [one, other]) if one.is(&["kubernetes.URL"]) => {
            if other.size == ANY {
                1
            } else {
                reading(other.size)
            }
        }
        ("_==_" | "_!=_", [one, other]) => reading(one.size.min(other.size)),
        ("_<_" | "_<=_" | "_>_" | "_>=_", [one, other]) if one.may_be(TEXT) && other.may_be(TEXT) => {
            reading(one.size.min(other.size))
        }
        ("@in", [_, whole]) if !matches!(whole.own_type, Type::Map(..)) => whole.size,
        ("matches", [text, pattern]) if is_method => searching(text, pattern),
        ("contains", [text, part]) => reading(text.size).saturating_mul(reading(part.size)),
        ("validate", [_, text]) => share(reading(text.size), 32.0),
        ("startsWith" | "endsWith", [_, text]) | ("format", [text, _]) => reading(text.size),
        ("isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf", [whole, ..]) => match &whole.own_type {
            Type::List(item) if matches!(**item, Type::Named("string" | "bytes")) => {
                whole.size.saturating_mul(1 + reading(whole.element_size))
            }
            Type::List(_) => whole.size,
            _ => reading(whole.size),
        },
        ("sets.contains" | "sets.intersects", [one, other]) => sum([one.size.saturating_mul(other.size), 1]),
        ("sets.equivalent", [one, other]) => sum([one.size.saturating_mul(other.size).saturating_mul(2), 1]),
        ("ip", [_]) if is_method => 1,
        ("ip" | "isIP" | "cidr" | "isCIDR" | "quantity" | "isQuantity" | "semver" | "isSemver", [text, ..]) => {
            reading(text.size)
        }
        ("ip.isCanonical", [text]) => share(text.size, 0.2),
        ("containsIP", [_, address]) => 4 + parsing(address),
        ("containsCIDR", [_, range]) => 7 + parsing(range),
        _ => 1,
    }
}
