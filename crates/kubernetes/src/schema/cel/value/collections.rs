//! Lists and maps, which are either views of JSON or built by an expression.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

use super::Text;
use crate::schema::cel::budget::Meter;
use crate::schema::cel::escape::unescape;
use crate::schema::cel::{Error, Result, SchemaNode, Value};

/// The schema, if there is one, says whether it is a set or has keys, in which cases its order means nothing.
#[derive(Clone)]
pub enum ListValue<'a> {
    Json(&'a [Json], Option<&'a dyn SchemaNode>),
    Built(Rc<[Value<'a>]>, Option<&'a dyn SchemaNode>),
}

#[derive(Clone)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Json>, Option<&'a dyn SchemaNode>),
    Built(Rc<BTreeMap<MapKey, Value<'a>>>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum MapKey {
    Bool(bool),
    Whole(i128),
    Text(Rc<str>),
}

pub(in crate::schema::cel) type Pair<'a> = (Value<'a>, Value<'a>);

impl MapKey {
    pub(in crate::schema::cel) fn of(value: &Value) -> Result<Self> {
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

impl<'a> ListValue<'a> {
    pub(in crate::schema::cel) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Built(items, _) => items.len(),
        }
    }

    pub(in crate::schema::cel) fn get(&self, index: usize, meter: &Meter) -> Option<Result<Value<'a>>> {
        match self {
            Self::Json(items, node) => Some(Value::read(items.get(index)?, node.and_then(|node| node.items()), meter)),
            Self::Built(items, _) => items.get(index).cloned().map(Ok),
        }
    }

    /// Iterates over the items, and charges for each.
    pub(in crate::schema::cel) fn items(&self, meter: &Meter) -> impl Iterator<Item = Result<Value<'a>>> {
        (0..).map_while(move |index| self.get(index, meter)).map(|item| meter.charge(1).and(item))
    }

    pub(in crate::schema::cel) fn to_vec(&self, meter: &Meter) -> Result<Vec<Value<'a>>> {
        self.items(meter).collect()
    }

    pub(in crate::schema::cel) fn contains(&self, wanted: &Value<'a>, meter: &Meter) -> Result<bool> {
        position(self.items(meter), |item| item.equals(wanted, meter)).map(|found| found.is_some())
    }

    /// Its schema, if that makes it a set or gives it keys.
    fn unordered(&self) -> Option<&'a dyn SchemaNode> {
        let (Self::Json(_, node) | Self::Built(_, node)) = self;
        node.filter(|node| node.is_unordered())
    }

    pub(in crate::schema::cel) fn equals(&self, other: &Self, meter: &Meter) -> Result<bool> {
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
    pub(in crate::schema::cel) fn concat(&self, other: &Self, meter: &Meter) -> Result<Self> {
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

pub(in crate::schema::cel) fn position<T>(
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

fn same_identity<'a>(list: &dyn SchemaNode, one: &Value<'a>, two: &Value<'a>, meter: &Meter) -> Result<bool> {
    meter.charge(1 + list.list_keys().len())?;
    match (one, two) {
        (Value::Map(Map::Json(one, _)), Value::Map(Map::Json(two, _))) if !list.list_keys().is_empty() => {
            Ok(list.list_keys().iter().all(|key| one.get(key) == two.get(key)))
        }
        _ => one.equals(two, meter),
    }
}

impl<'a> Map<'a> {
    pub(in crate::schema::cel) fn len(&self) -> usize {
        match self {
            Self::Json(members, _) => members.len(),
            Self::Built(entries) => entries.len(),
        }
    }

    pub(in crate::schema::cel) fn get(&self, key: &Value, meter: &Meter) -> Option<Result<Value<'a>>> {
        match self {
            Self::Json(members, node) => {
                // The fields of a struct have escaped names, and a null one counts as absent.
                let is_struct = node.is_some_and(|node| node.kind() == "object" && node.values().is_none());
                let name = if is_struct { unescape(key.as_str()?) } else { key.as_str()?.into() };
                let member = members.get(&*name).filter(|member| !(is_struct && member.is_null()))?;
                Some(Value::read(member, node.and_then(|node| node.member(&name)), meter))
            }
            Self::Built(entries) => entries.get(&MapKey::of(key).ok()?).cloned().map(Ok),
        }
    }

    /// Iterates over the entries, and charges for each.
    pub(in crate::schema::cel) fn entries<'i>(
        &'i self,
        meter: &'i Meter,
    ) -> Box<dyn Iterator<Item = Result<Pair<'a>>> + 'i> {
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

    pub(in crate::schema::cel) fn equals(&self, other: &Self, meter: &Meter) -> Result<bool> {
        let differs = |(own, theirs): (Result<Pair<'a>>, Result<Pair<'a>>)| {
            let ((key, value), (other_key, other_value)) = (own?, theirs?);
            Ok(!(key.equals(&other_key, meter)? && value.equals(&other_value, meter)?))
        };
        // Both kinds keep their keys in order.
        Ok(self.len() == other.len()
            && position(self.entries(meter).zip(other.entries(meter)).map(Ok), differs)?.is_none())
    }
}
