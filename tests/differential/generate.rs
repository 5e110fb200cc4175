//! Makes cases at random: the objects of seeds.yaml, with values that fit the reference's OpenAPI schemas.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use lodger_harness::Client;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::case::{self, Document, Step, Variant};
use crate::catalog;

/// Few, so that names meet; and both valid and invalid for most fields.
const STRINGS: &[&str] =
    &["a", "a", "b", "web", "web", "a.b", "example.com/a", "/a", "", "A_1", "../a", "1", "10.1.2.3"];
const INTEGERS: &[i64] = &[-1, 0, 1, 1, 2, 80, 600, 65536];
const QUANTITIES: &[&str] = &["0", "1", "0.5", "1500m", "1024Mi", "1e3", "-1", "0.0001"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "$ref")]
    reference: String,
    all_of: Vec<Schema>,
    r#type: String,
    format: String,
    r#enum: Vec<Value>,
    required: Vec<String>,
    properties: BTreeMap<String, Schema>,
    additional_properties: Option<Box<Schema>>,
    items: Option<Box<Schema>>,
}

/// For each seed object: `size` variants to create, as many to update, and as many patches in a row.
pub fn documents(reference: &Client, seed: u64, size: u64) -> Result<Vec<Document>> {
    let mut documents = case::parse("generated", include_str!("seeds.yaml"))?;
    for document in &mut documents {
        let mut base = document.base.clone().context("a seed needs a base")?;
        // So that a variant goes into the metadata, rather than replace it and the name with it.
        json_patch::merge(&mut base, &json!({"metadata": {}}));
        let (api_version, kind) =
            base["apiVersion"].as_str().zip(base["kind"].as_str()).context("a base needs a kind")?;
        let openapi = reference.get(&format!("/openapi/v3{}", catalog::root(api_version))).ok();
        let schemas = BTreeMap::<String, Schema>::deserialize(&openapi["components"]["schemas"])?;
        let suffix = format!(".{}.{kind}", api_version.rsplit('/').next().unwrap_or_default());
        let (_, root) = schemas.iter().find(|(name, _)| name.ends_with(&suffix)).context("no schema for the kind")?;
        let random = Xoshiro256PlusPlus::seed_from_u64(seed ^ u64::from(crc32fast::hash(kind.as_bytes())));
        let mut generator = Generator { schemas: &schemas, random };
        document.create.extend((0..size).map(|_| generator.variant(root, &base)));
        document.update.extend((0..size).map(|_| generator.variant(root, &base)));
        document.steps.push(Step { action: "POST".into(), code: Some(201), ..Step::default() });
        document.steps.extend((0..size).map(|_| generator.patch(root, &base)));
        // What the cases themselves wrote is not to be masked.
        document.source = format!("{document:?}");
    }
    Ok(documents)
}

struct Generator<'a> {
    schemas: &'a BTreeMap<String, Schema>,
    random: Xoshiro256PlusPlus,
}

impl<'a> Generator<'a> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).expect("some choice").clone()
    }

    fn patch(&mut self, root: &'a Schema, base: &Value) -> Step {
        let (content_type, force) =
            self.pick(&[("merge", ""), ("strategic", ""), ("apply", ""), ("apply", "&force=true")]);
        let action = format!("PATCH ?fieldManager={}{force}", self.pick(&["one", "two", "three"]));
        let edit = self.variant(root, base);
        let name = Some(case::describe(&format!("{action} {content_type}"), &edit));
        Step {
            name,
            action,
            edit,
            content_type: Some(content_type.into()),
            body: Some(json!("${base}")),
            ..Step::default()
        }
    }

    /// Walks down what `base` has for a while, and then sets one field.
    fn variant(&mut self, root: &'a Schema, base: &Value) -> Variant {
        let (mut path, mut schema, mut present) = (Vec::new(), root, base);
        // A create drops the status, and the metadata is the same for all kinds.
        let skipped = if self.random.random_bool(0.15) { &["status"][..] } else { &["status", "metadata"] };
        loop {
            let (_, resolved) = self.resolve(schema);
            let descend = self.random.random_bool(0.6);
            let (key, child) = match &resolved.items {
                Some(item) => (if descend { "0" } else { "+" }, &**item),
                None => {
                    let fields = || fields(resolved).filter(|(name, _)| !path.is_empty() || !skipped.contains(name));
                    let existing = fields().filter(|(name, _)| descend && present.get(name).is_some());
                    match existing.choose(&mut self.random).or_else(|| fields().choose(&mut self.random)) {
                        Some(field) => field,
                        None => break,
                    }
                }
            };
            path.push(key);
            schema = child;
            match present.get(key).or(present.get(0).filter(|_| key == "0")) {
                Some(inner) => present = inner,
                None => break,
            }
        }
        Variant::from_iter([(path.join("."), self.value(schema, 0))])
    }

    /// The name, if it has one, and the definition.
    fn resolve(&self, schema: &'a Schema) -> (&'a str, &'a Schema) {
        let schema = schema.all_of.first().unwrap_or(schema);
        let name = schema.reference.rsplit('/').next().unwrap_or_default();
        (name.rsplit('.').next().unwrap_or_default(), self.schemas.get(name).unwrap_or(schema))
    }

    fn value(&mut self, schema: &'a Schema, depth: u32) -> Value {
        let (name, schema) = self.resolve(schema);
        match (name, schema.r#type.as_str()) {
            ("Quantity", _) => self.pick(QUANTITIES).into(),
            ("IntOrString", _) => self.pick(&[json!(0), json!(80), json!(-1), json!("web"), json!("50%"), json!("")]),
            ("Time", _) => "2001-01-01T01:00:00+01:00".into(),
            ("MicroTime", _) => "2001-01-01T00:00:00.000001Z".into(),
            ("ObjectMeta", _) => {
                json!({self.pick(&["labels", "annotations"]): {self.pick(STRINGS): self.pick(STRINGS)}})
            }
            (_, "boolean") => self.random.random_bool(0.5).into(),
            (_, "integer" | "number") => self.pick(INTEGERS).into(),
            (_, "string") if schema.format == "byte" => self.pick(&["", "YQ=="]).into(),
            (_, "string") if !schema.r#enum.is_empty() && self.random.random_bool(0.9) => self.pick(&schema.r#enum),
            (_, "string") => self.pick(STRINGS).into(),
            _ => self.composite(schema, depth + 1),
        }
    }

    fn composite(&mut self, schema: &'a Schema, depth: u32) -> Value {
        let count = self.pick(&[0, 1, 1, 1, 2]);
        if let Some(item) = &schema.items {
            // Never empty: that differs in a listed way, which would put the rest of a sequence out of step.
            return (0..count.max(1)).map(|_| self.value(item, depth)).collect();
        }
        if let Some(entry) = &schema.additional_properties {
            return (0..count)
                .map(|_| (self.pick(&["a", "app", "cpu", "memory", "storage"]), self.value(entry, depth)))
                .collect();
        }
        // One or two optional fields, whatever the type has, and fewer the deeper it is.
        let chance = (3.0 / f64::from(depth + 1) / schema.properties.len() as f64).min(0.7);
        let chosen = fields(schema).filter(|(name, _)| {
            schema.required.iter().any(|required| required == name) || self.random.random_bool(chance)
        });
        chosen.collect::<Vec<_>>().into_iter().map(|(name, field)| (name, self.value(field, depth))).collect()
    }
}

/// The fields that may be generated. Changing the others would make it another object, or one that gets collected.
fn fields(schema: &Schema) -> impl Iterator<Item = (&str, &Schema)> {
    let is_resource = schema.properties.contains_key("metadata");
    let is_metadata = schema.properties.contains_key("managedFields");
    schema.properties.iter().map(|(name, field)| (name.as_str(), field)).filter(move |(name, _)| match *name {
        "labels" | "annotations" => true,
        "apiVersion" | "kind" => !is_resource,
        _ => !is_metadata,
    })
}
