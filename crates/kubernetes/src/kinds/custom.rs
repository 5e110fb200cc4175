//! Custom resources: one version of a CustomResourceDefinition is one more strategy.

mod columns;
mod embedded;
mod scale;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use self::columns::Table;
pub use self::scale::Scale;
use super::definition::VersionSpec;
use super::finalizers::FinalizerNames;
use super::{Column, Policy, SelectableField, Strategy, Write, metadata};
use crate::schema::cel::Type;
use crate::schema::decode::{DecodeError, normalize};
use crate::schema::field::{Path, Report};
use crate::schema::structural::Node;
use crate::schema::types::Schema;
use crate::unstructured;

/// The schema of one version of a CRD, in the forms that its objects are pruned, merged and validated by.
pub struct CustomSchema {
    pub schema: Schema,
    root: Box<Node>,
    /// Why the schema cannot be read. Then no object is pruned, and none is valid.
    fault: Option<String>,
    compile_bytes: u64,
}

impl CustomSchema {
    /// Reads an `openAPIV3Schema`. Its patterns and rules are compiled when they are first used.
    pub fn parse(open_api: &str) -> Self {
        let root = Node::parse(open_api);
        let (schema, fault) = (Schema::structural(root.as_deref().ok()), root.as_ref().err().map(ToString::to_string));
        let root = root.unwrap_or_default();
        Self { schema, compile_bytes: root.compile_bytes(), root, fault }
    }

    /// Estimates by how much it grows as its rules are compiled.
    pub fn program_bytes(&self) -> usize {
        self.root.program_bytes()
    }

    /// The CEL type of its objects in an admission policy, which unlike a CRD's rule can read all of `metadata`.
    pub fn cel_type(&self) -> Type<'_> {
        let own = self.root.properties.iter().map(|(name, node)| (name, Type::of(node)));
        let shared = ["apiVersion", "kind", "metadata"]
            .map(|name| (name, self.schema.root().child(name).map_or(Type::Dyn, Type::described)));
        Type::record("object", own.chain(shared))
    }
}

/// Supplies a version's schema each time that it is needed, so that it can be built late and dropped.
pub trait SchemaSource: Send + Sync {
    fn schema(&self) -> Arc<CustomSchema>;
}

/// The strategy for one version of a CRD. It works on objects of that version, whichever version they are stored in.
pub struct CustomVersion<S> {
    pub api_version: String,
    pub source: Arc<S>,
    pub has_status: bool,
    pub scale: Option<Scale>,
    table: Table,
    fields: Vec<SelectableField>,
}

impl<S: SchemaSource> CustomVersion<S> {
    pub fn new(group: &str, spec: &VersionSpec, source: Arc<S>) -> Self {
        let selectable = |path: &str| SelectableField {
            label: path.trim_start_matches('.').to_owned().into(),
            pointers: vec![Cow::Owned(path.replace('~', "~0").replace('/', "~1").replace('.', "/"))].into(),
            absent: "",
        };
        Self {
            api_version: format!("{group}/{}", spec.name),
            source,
            has_status: spec.subresources.status.is_some(),
            scale: spec.subresources.scale.as_ref().map(Scale::new),
            table: Table::new(&spec.additional_printer_columns),
            fields: spec.selectable_fields.iter().map(|field| selectable(&field.json_path)).collect(),
        }
    }

    /// Removes what the schema does not describe.
    pub fn prune(&self, object: &mut Value) -> Result<(), DecodeError> {
        normalize(&self.source.schema().schema, object).map(drop)
    }
}

fn validate_status(root: &Node, object: &Value, old: Option<&Value>, report: &mut Report) {
    if let (Some(node), Some(status)) = (root.properties.get("status"), object.get("status")) {
        node.validate(status, old.and_then(|old| old.get("status")), &Path::new("status"), report);
    }
}

impl<S: SchemaSource> Strategy for CustomVersion<S> {
    fn policy(&self) -> Policy {
        Policy {
            finalizer_names: FinalizerNames::Custom,
            requires_revision: true,
            is_slow_to_validate: self.source.schema().root.has_expressions(),
            ..Policy::DEFAULT
        }
    }

    fn set_defaults(&self, object: &mut Value) {
        self.source.schema().root.set_defaults(object);
    }

    /// The generation follows every field but `metadata`, and a `status` that has a subresource.
    fn prepare(&self, object: &mut Value, old: Option<&Value>, write: &Write) {
        fn content(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
            object.as_object().into_iter().flatten().filter(|(field, _)| *field != "metadata")
        }
        metadata::restore_on_status(object, old, write);
        if old.is_none_or(|old| !write.is_status() && content(object).ne(content(old))) {
            let before = old.and_then(|old| unstructured::get(old, "metadata.generation")?.as_i64()).unwrap_or(0);
            unstructured::put(object, "metadata.generation", before.saturating_add(1));
        }
    }

    fn validate(&self, object: &Value, old: Option<&Value>, write: &Write, report: &mut Report) {
        let CustomSchema { root, fault, .. } = &*self.source.schema();
        if let Some(fault) = fault {
            return report.invalid(&Path::default(), (), format!("the definition's schema cannot be read: {fault}"));
        }
        if write.is_status() {
            validate_status(root, object, old, report);
        } else {
            root.validate(object, old, &Path::default(), report);
            embedded::check(root, object, report);
        }
        self.scale.iter().for_each(|scale| scale.validate(object, write.is_status(), report));
        let repeats = |object| {
            let mut repeats = Report::default();
            root.check_lists(object, &mut repeats);
            Some(repeats).filter(|repeats| !repeats.errors.is_empty())
        };
        // An object that had duplicate items before its lists were given list types may keep them.
        if let Some(repeats) = repeats(object).filter(|_| old.and_then(repeats).is_none()) {
            report.absorb(repeats);
        }
        root.run_rules(object, old, &Path::default(), report);
    }

    fn validation_bytes(&self, _: &Value) -> u64 {
        self.source.schema().compile_bytes
    }

    fn selectable_fields(&self) -> &[SelectableField] {
        &self.fields
    }

    fn columns(&self) -> &[Column] {
        &self.table.columns
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        self.table.cells(object, now)
    }
}

/// The stability of a version such as `v2beta1`, and its two numbers.
type Rank = (u8, u64, u64);

/// Sorts versions as discovery lists them: stable, beta, alpha, each the newest first, and then the rest by name.
pub fn preference(version: &str) -> (Reverse<Option<Rank>>, &str) {
    let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
    let rank = version.strip_prefix('v').and_then(|rest| match (rest.split_once("beta"), rest.split_once("alpha")) {
        (Some((major, minor)), _) => Some((1, number(major)?, number(minor)?)),
        (_, Some((major, minor))) => Some((0, number(major)?, number(minor)?)),
        _ => Some((2, number(rest)?, 0)),
    });
    (Reverse(rank), version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_stability_and_then_by_number() {
        let expected = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "a1", "a10"];
        let mut versions = expected;
        versions.reverse();
        versions.sort_by_key(|version| preference(version));
        assert_eq!(versions, expected);
    }
}
