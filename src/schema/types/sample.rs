//! Seeded objects of every built-in kind, for tests. They are well typed, but seldom valid.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::table::TYPES;
use super::{Opaque, Scalar, Schema, Shape, Type};

/// An object of each kind, not yet normalized. Seed 0 sets every field, and none to zero; the others set about half
/// of the fields, and mix in zeros and nulls.
pub fn samples(seed: u64) -> impl Iterator<Item = Value> {
    let mut sampler = Sampler { random: StdRng::seed_from_u64(seed), full: seed == 0, enclosing: Vec::new() };
    TYPES.iter().filter_map(|entry| entry.head.kinds().next()).filter_map(move |(group, version, kind)| {
        let schema = Schema::builtin(group, version, kind).filter(|schema| schema.root().child("kind").is_some())?;
        let mut object = sampler.value(schema.root());
        object["apiVersion"] = [group, version].join("/").trim_start_matches('/').into();
        object["kind"] = kind.into();
        for item in object.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
            item.as_object_mut()
                .into_iter()
                .for_each(|item| item.retain(|key, _| key != "apiVersion" && key != "kind"));
        }
        Some(object)
    })
}

struct Sampler {
    random: StdRng,
    full: bool,
    /// The structs that are being filled, so that one that contains itself comes to an end.
    enclosing: Vec<&'static str>,
}

impl Sampler {
    fn value(&mut self, ty: &Type) -> Value {
        let count = if self.full { 1 } else { self.random.random_range(0..3) };
        match ty.shape() {
            Shape::Struct(owner) if self.enclosing.contains(&owner.name) => json!({"title": "innermost"}),
            Shape::Struct(owner) => {
                self.enclosing.push(owner.name);
                let members = owner.fields.iter().filter_map(|field| {
                    let is_set = self.full || self.random.random();
                    let is_wanted = is_set && (self.enclosing.len() == 1 || !field.encoding.numbers.is_empty());
                    is_wanted.then(|| (field.name.clone(), self.member(&field.ty)))
                });
                let object = members.collect();
                self.enclosing.pop();
                object
            }
            Shape::Map(value) => (0..count).map(|index| (format!("key{index}"), self.member(value))).collect(),
            Shape::List(list) => (0..count).map(|_| self.member(&list.item)).collect(),
            Shape::Scalar(kind) => self.pick(&scalars(kind)),
            Shape::Untyped => self.pick(&match ty.opaque() {
                Some(Opaque::SchemaOrBool) => json!([false, true, {"type": "string"}]),
                Some(Opaque::SchemaOrSchemas) => json!([{}, [{"type": "string"}], {"type": "string"}]),
                Some(Opaque::SchemaOrStrings) => json!([{}, ["a"], {"type": "string"}]),
                _ => json!([{}, {"f:a": {}}]),
            }),
        }
    }

    fn member(&mut self, ty: &Type) -> Value {
        if !self.full && self.random.random_ratio(1, 12) { Value::Null } else { self.value(ty) }
    }

    /// The first choice is the zero value.
    fn pick(&mut self, choices: &Value) -> Value {
        choices.as_array().unwrap()[usize::from(self.full)..].choose(&mut self.random).unwrap().clone()
    }
}

fn scalars(kind: Scalar) -> Value {
    match kind {
        Scalar::String => json!(["", "a", "b", "c", "d", "é\n<"]),
        Scalar::Bool => json!([false, true]),
        Scalar::Int32 => json!([0, 1, 2, 300, -1, i32::MAX]),
        Scalar::Int64 => json!([0, 1, 2, -1, i64::MAX, i64::MIN]),
        Scalar::Double => json!([0, 1.5, -2.0]),
        Scalar::Bytes => json!(["", "YQ==", "AP8="]),
        Scalar::Time => json!(["1970-01-01T00:00:00Z", "1969-12-31T23:59:58.5Z", "2024-02-29T01:02:03+02:00"]),
        Scalar::MicroTime => {
            json!(["1970-01-01T00:00:00.000000Z", "1969-12-31T23:59:58.500000Z", "2024-02-29T01:02:03.000004+02:00"])
        }
        Scalar::Quantity => json!([0, 2, "0.5", "1024Mi", "1e3"]),
        Scalar::IntOrString => json!([0, "", -7, "http"]),
    }
}
