//! Lists and maps, which are either views of JSON or built by an expression.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

use super::budget::Meter;
use super::value::Text;
use super::{Error, Result, Value};
use crate::schema::structural::Node;

/// The schema, if there is one, says whether it is a set or has keys, in which cases its order means nothing.
#[derive(Clone)]
pub enum List<'a> {
    Json(&'a [Json], Option<&'a Node>),
    Built(Rc<[Value<'a>]>, Option<&'a Node>),
}

#[derive(Clone)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Json>, Option<&'a Node>),
    Built(Rc<BTreeMap<Key, Value<'a>>>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Bool(bool),
    Whole(i128),
    Text(Rc<str>),
}

pub(super) type Pair<'a> = (Value<'a>, Value<'a>);

impl Key {
    pub(super) fn of(value: &Value) -> Result<Self> {
        Ok(match value {
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Int(number) => Self::Whole((*number).into()),
            Value::Uint(number) => Self::Whole((*number).into()),
            Value::Double(number) if number.fract() == 0.0 => Self::Whole(*number as i128),
            Value::String(text) => Self::Text((**text).into()),
            _ => return Err(Error::NoOverload),
        })
    }

    fn to_value<'a>(&self) -> Value<'a> {
        match self {
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Whole(number) => i64::try_from(*number).map_or(Value::Uint(*number as u64), Value::Int),
            Self::Text(text) => Value::String(Text::Shared(text.clone())),
        }
    }
}

impl<'a> List<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Built(items, _) => items.len(),
        }
    }

    pub(super) fn get(&self, index: usize, meter: &Meter) -> Option<Result<Value<'a>>> {
        match self {
            Self::Json(items, node) => {
                Some(Value::read(items.get(index)?, node.and_then(|node| node.items.as_deref()), meter))
            }
            Self::Built(items, _) => items.get(index).cloned().map(Ok),
        }
    }

    /// Each item is paid for.
    pub(super) fn items(&self, meter: &Meter) -> impl Iterator<Item = Result<Value<'a>>> {
        (0..).map_while(move |index| self.get(index, meter)).map(|item| meter.charge(1).and(item))
    }

    pub(super) fn to_vec(&self, meter: &Meter) -> Result<Vec<Value<'a>>> {
        self.items(meter).collect()
    }

    pub(super) fn contains(&self, wanted: &Value<'a>, meter: &Meter) -> Result<bool> {
        position(self.items(meter), |item| item.equals(wanted, meter)).map(|found| found.is_some())
    }

    /// Its schema, if that makes it a set or gives it keys.
    fn unordered(&self) -> Option<&'a Node> {
        let (Self::Json(_, node) | Self::Built(_, node)) = self;
        node.filter(|node| node.list_type.as_deref().is_some_and(|list_type| list_type != "atomic"))
    }

    pub(super) fn equals(&self, other: &Self, meter: &Meter) -> Result<bool> {
        if self.len() != other.len() {
            return Ok(false);
        }
        for (own, theirs) in self.items(meter).zip(other.items(meter)) {
            let (own, theirs) = (own?, theirs?);
            let is_elsewhere =
                || Ok(self.unordered().is_some() && self.contains(&theirs, meter)? && other.contains(&own, meter)?);
            if !own.equals(&theirs, meter)? && !is_elsewhere()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A set takes in only new items, and in a list with keys an item replaces that of the same key.
    pub(super) fn concat(&self, other: &Self, meter: &Meter) -> Result<Self> {
        let mut items = self.to_vec(meter)?;
        for item in other.items(meter) {
            let item = item?;
            let same = |node| position(items.iter().map(Ok), |own| same_identity(node, own, &item, meter));
            match self.unordered().map(same).transpose()?.flatten() {
                Some(index) => items[index] = item,
                None => items.push(item),
            }
        }
        Ok(Self::Built(items.into(), self.unordered()))
    }
}

pub(super) fn position<T>(
    items: impl Iterator<Item = Result<T>>,
    test: impl Fn(T) -> Result<bool>,
) -> Result<Option<usize>> {
    for (index, item) in items.enumerate() {
        if test(item?)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn same_identity<'a>(list: &Node, one: &Value<'a>, two: &Value<'a>, meter: &Meter) -> Result<bool> {
    meter.charge(1 + list.list_keys.len())?;
    match (one, two) {
        (Value::Map(Map::Json(one, _)), Value::Map(Map::Json(two, _))) if !list.list_keys.is_empty() => {
            Ok(list.list_keys.iter().all(|key| one.get(key) == two.get(key)))
        }
        _ => one.equals(two, meter),
    }
}

impl<'a> Map<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(members, _) => members.len(),
            Self::Built(entries) => entries.len(),
        }
    }

    pub(super) fn get(&self, key: &Value, meter: &Meter) -> Option<Result<Value<'a>>> {
        match self {
            Self::Json(members, node) => {
                // The fields of a struct have escaped names, and a null one counts as absent.
                let is_struct = node.is_some_and(|node| node.kind == "object" && node.values().is_none());
                let name = if is_struct { unescape(key.as_str()?) } else { key.as_str()?.into() };
                let member = members.get(&*name).filter(|member| !(is_struct && member.is_null()))?;
                Some(Value::read(member, node.and_then(|node| node.member(&name)), meter))
            }
            Self::Built(entries) => entries.get(&Key::of(key).ok()?).cloned().map(Ok),
        }
    }

    /// Each entry is paid for.
    pub(super) fn entries<'i>(&'i self, meter: &'i Meter) -> Box<dyn Iterator<Item = Result<Pair<'a>>> + 'i> {
        let paid = |key, value: Result<_>| meter.charge(1).and(value).map(|value| (key, value));
        match self {
            Self::Json(members, node) => Box::new(members.iter().map(move |(key, member)| {
                paid(
                    Value::String(Text::Borrowed(key)),
                    Value::read(member, node.and_then(|node| node.member(key)), meter),
                )
            })),
            Self::Built(entries) => {
                Box::new(entries.iter().map(move |(key, value)| paid(key.to_value(), Ok(value.clone()))))
            }
        }
    }

    pub(super) fn equals(&self, other: &Self, meter: &Meter) -> Result<bool> {
        let differs = |(own, theirs): (Result<Pair<'a>>, Result<Pair<'a>>)| {
            let ((key, value), (other_key, other_value)) = (own?, theirs?);
            Ok(!(key.equals(&other_key, meter)? && value.equals(&other_value, meter)?))
        };
        // Both kinds keep their keys in order.
        Ok(self.len() == other.len()
            && position(self.entries(meter).zip(other.entries(meter)).map(Ok), differs)?.is_none())
    }
}

/// The property that a field's name in an expression stands for.
pub(super) fn unescape(field: &str) -> Cow<'_, str> {
    const RESERVED: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";
    if !field.contains("__") {
        return field.into();
    }
    let word = field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(word) = word.filter(|word| RESERVED.split(' ').any(|reserved| reserved == *word)) {
        return word.into();
    }
    let piece = |(index, piece)| match (index % 2, piece) {
        (1, "underscores") => "__",
        (1, "dot") => ".",
        (1, "dash") => "-",
        (1, "slash") => "/",
        _ => piece,
    };
    field.split("__").enumerate().map(piece).collect::<String>().into()
}
