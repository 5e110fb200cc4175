//! Parses JSON, noting repeated keys and bounding depth.

use std::fmt;

use encoding_rs::UTF_8;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::trail::{Complaints, Trail};
use super::{DecodeError, Document, MAX_DEPTH, ValueBudget};

/// Parses one JSON value. As in Go, the last of a repeated key wins and bytes that are not UTF-8 become U+FFFD.
pub fn json(bytes: &[u8]) -> Result<Document, DecodeError> {
    json_at_depth(bytes, 0, &ValueBudget::default())
}

/// Parses JSON that will be put inside `depth` other objects and lists.
pub fn json_at_depth(bytes: &[u8], depth: usize, room: &ValueBudget) -> Result<Document, DecodeError> {
    let (text, _) = UTF_8.decode_with_bom_removal(bytes);
    let mut parser = serde_json::Deserializer::from_str(&text);
    let mut duplicates = Complaints::default();
    let reader = Reader { trail: &Trail::Root, depth, room, duplicates: &mut duplicates };
    match reader.deserialize(&mut parser).and_then(|value| parser.end().map(|()| value)) {
        Ok(value) => Ok(Document { value, duplicates: duplicates.into() }),
        Err(error) if error.is_eof() => Err(DecodeError::new("json parse error: unexpected end of JSON input")),
        Err(error) => Err(DecodeError(format!("json parse error: {error}"))),
    }
}

struct Reader<'a> {
    trail: &'a Trail<'a>,
    depth: usize,
    room: &'a ValueBudget,
    duplicates: &'a mut Complaints,
}

impl Reader<'_> {
    fn inner_depth<E: de::Error>(&self) -> Result<usize, E> {
        if self.depth < MAX_DEPTH { Ok(self.depth + 1) } else { Err(E::custom(DecodeError::too_deep())) }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let room = self.room;
        let value = deserializer.deserialize_any(self)?;
        let is_collection = matches!(value, Value::Null | Value::Array(_) | Value::Object(_));
        if is_collection { room.collection() } else { room.scalar() }.map(|()| value).map_err(de::Error::custom)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut items = Vec::new();
        loop {
            let trail = &Trail::Index(self.trail, items.len());
            match source.next_element_seed(Reader { trail, depth, room: self.room, duplicates: self.duplicates })? {
                Some(item) => items.push(item),
                None => return Ok(Value::Array(items)),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut members = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            let trail = &Trail::Key(self.trail, &key);
            let value =
                source.next_value_seed(Reader { trail, depth, room: self.room, duplicates: self.duplicates })?;
            match members.entry(key) {
                Entry::Vacant(entry) => drop(entry.insert(value)),
                Entry::Occupied(mut entry) => {
                    self.duplicates.field("duplicate", self.trail, entry.key());
                    entry.insert(value);
                }
            }
        }
        Ok(Value::Object(members))
    }
}
