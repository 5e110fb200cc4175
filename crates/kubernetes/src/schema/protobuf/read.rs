//! From protobuf to JSON. Zero values are left in for normalization to drop.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::wire::{self, Fields, Payload, malformed};
use crate::schema::decode::{DecodeError, MAX_DEPTH, ValueBudget, json_at_depth, time};
use crate::schema::types::{List, Opaque, Scalar, Shape, Struct, Type};

/// How deeply a value is nested, and how many more values the whole message may have.
#[derive(Clone, Copy)]
struct Depth<'a> {
    levels: usize,
    room: &'a ValueBudget,
}

impl Depth<'_> {
    fn inner(self) -> Self {
        Self { levels: self.levels + 1, ..self }
    }
}

/// Merges a struct's message into `target`.
pub fn message(ty: &Type, bytes: &[u8], target: &mut Value) -> Result<(), DecodeError> {
    field(ty, Payload::Bytes(bytes), target, Depth { levels: 0, room: &ValueBudget::default() })
}

/// Merges one occurrence of a field into `target`: a list gains an item, a map an entry, a struct more fields.
fn field(ty: &Type, payload: Payload, target: &mut Value, depth: Depth) -> Result<(), DecodeError> {
    match ty.shape() {
        Shape::Scalar(_) => depth.room.scalar()?,
        _ if target.is_null() => depth.room.collection()?,
        Shape::Map(_) => depth.room.scalar()?,
        _ => {}
    }
    match ty.shape() {
        Shape::Scalar(kind) => *target = scalar(kind, payload)?,
        Shape::Untyped => *target = opaque(ty.opaque(), Fields(payload.bytes()?), depth)?,
        _ if depth.levels >= MAX_DEPTH => return Err(DecodeError::too_deep()),
        Shape::Struct(owner) => {
            let mut members = take_members(target);
            structure(owner, &[], Fields(payload.bytes()?), &mut members, depth.inner())?;
            *target = members.into();
        }
        Shape::Map(value_type) => {
            let entry = Fields(payload.bytes()?);
            let value =
                entry.find(wire::ENTRY_VALUE)?.map(|value| fresh(value_type, value, depth.inner())).transpose()?;
            let mut members = take_members(target);
            members.insert(entry.text(wire::ENTRY_KEY)?, value.unwrap_or_default());
            *target = members.into();
        }
        Shape::List(list) => {
            let mut items = if let Value::Array(items) = target.take() { items } else { Vec::new() };
            append(list, payload, &mut items, depth.inner())?;
            // `into` would convert all the items again for each item that is added.
            *target = Value::Array(items);
        }
    }
    Ok(())
}

fn take_members(target: &mut Value) -> Map<String, Value> {
    if let Value::Object(members) = target.take() { members } else { Map::new() }
}

fn fresh(ty: &Type, payload: Payload, depth: Depth) -> Result<Value, DecodeError> {
    let mut value = Value::Null;
    field(ty, payload, &mut value, depth).map(|()| value)
}

/// `inlined` holds the numbers of the inlined structs that have been entered. Unknown numbers are skipped.
fn structure(
    owner: &Struct,
    inlined: &[u32],
    mut fields: Fields,
    members: &mut Map<String, Value>,
    depth: Depth,
) -> Result<(), DecodeError> {
    while let Some((number, payload)) = fields.read()? {
        let Some(found) = owner.fields.iter().find(|candidate| {
            let numbers = &candidate.encoding.numbers;
            numbers.get(inlined.len()) == Some(&number) && numbers.starts_with(inlined)
        }) else {
            continue;
        };
        let (reached, further) = found.encoding.numbers.split_at(inlined.len() + 1);
        if further.is_empty() {
            field(&found.ty, payload, members.entry(&found.name).or_insert(Value::Null), depth)?;
        } else {
            structure(owner, reached, Fields(payload.bytes()?), members, depth)?;
        }
    }
    Ok(())
}

fn append(list: &List, payload: Payload, items: &mut Vec<Value>, depth: Depth) -> Result<(), DecodeError> {
    match (list.item.shape(), payload) {
        _ if list.wrapped => {
            items.extend(repeated(Fields(payload.bytes()?), wire::WRAPPED_ITEMS, |item| {
                fresh(&list.item, item, depth)
            })?);
        }
        (Shape::Scalar(kind @ (Scalar::Int32 | Scalar::Int64)), Payload::Bytes(packed)) => {
            let mut packed = Fields(packed);
            while !packed.0.is_empty() {
                depth.room.scalar()?;
                items.push(scalar(kind, Payload::Varint(packed.read_varint()?))?);
            }
        }
        _ => items.push(fresh(&list.item, payload, depth)?),
    }
    Ok(())
}

fn repeated(
    mut fields: Fields,
    wanted: u32,
    read: impl Fn(Payload) -> Result<Value, DecodeError>,
) -> Result<Vec<Value>, DecodeError> {
    let mut items = Vec::new();
    while let Some((number, payload)) = fields.read()? {
        if number == wanted {
            items.push(read(payload)?);
        }
    }
    Ok(items)
}

fn scalar(kind: Scalar, payload: Payload) -> Result<Value, DecodeError> {
    let fields = || payload.bytes().map(Fields);
    Ok(match kind {
        Scalar::String => payload.text()?.into(),
        Scalar::Bool => (payload.varint()? != 0).into(),
        Scalar::Int32 => (payload.varint()? as i32).into(),
        Scalar::Int64 => (payload.varint()? as i64).into(),
        Scalar::Double => payload.double()?.into(),
        Scalar::Bytes => BASE64_STANDARD.encode(payload.bytes()?).into(),
        Scalar::Quantity => fields()?.find(wire::QUANTITY_TEXT)?.map(Payload::text).transpose()?.into(),
        Scalar::IntOrString if fields()?.varint(wire::IS_STRING)? == 0 => {
            (fields()?.varint(wire::INT_VALUE)? as i32).into()
        }
        Scalar::IntOrString => fields()?.text(wire::STRING_VALUE)?.into(),
        Scalar::Time | Scalar::MicroTime if payload.bytes()?.is_empty() => Value::Null,
        Scalar::Time | Scalar::MicroTime => {
            let nanos = if kind == Scalar::MicroTime { fields()?.varint(wire::NANOS)? as i32 } else { 0 };
            time::to_json(Timestamp::new(fields()?.varint(wire::SECONDS)? as i64, nanos).map_err(malformed)?, kind)
        }
    })
}

fn opaque(kind: Option<Opaque>, fields: Fields, depth: Depth) -> Result<Value, DecodeError> {
    let schema = |number| fields.find(number)?.map(|found| fresh(Type::json_schema_props(), found, depth)).transpose();
    let many = match kind {
        Some(Opaque::SchemaOrBool) => {
            return Ok(schema(wire::ALLOWED_SCHEMA)?.unwrap_or((fields.varint(wire::ALLOWS)? != 0).into()));
        }
        Some(Opaque::SchemaOrSchemas) => {
            repeated(fields, wire::MANY, |item| fresh(Type::json_schema_props(), item, depth.inner()))?
        }
        Some(Opaque::SchemaOrStrings) => repeated(fields, wire::MANY, |item| item.text().map(Value::from))?,
        Some(Opaque::Json | Opaque::Unspecified) | None => {
            let raw = fields.bytes(wire::RAW)?;
            return Ok(if raw.is_empty() { Value::Null } else { json_at_depth(raw, depth.levels, depth.room)?.value });
        }
    };
    Ok(if many.is_empty() { schema(wire::ONE_SCHEMA)?.unwrap_or_default() } else { many.into() })
}
