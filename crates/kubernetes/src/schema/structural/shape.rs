//! Checks that a schema is structural: every node has one type, declared outside `allOf`, `anyOf`, `oneOf` and `not`.

use super::{Additional, Junction, Node};
use crate::schema::field::{Path, Report};
use crate::schema::pattern::PatternBudget;

pub(super) fn check_root(root: &Node, path: &Path, patterns: &PatternBudget, report: &mut Report) {
    if !matches!(root.additional(), Additional::Unset) {
        report.forbidden(&path.child("additionalProperties"), "must not be used at the root");
    }
    if !["", "object"].contains(&root.kind()) {
        report.invalid(&path.child("type"), root.kind(), "must be object at the root");
    }
    if root.properties.get("metadata").is_some_and(|metadata| !restricts_only_names(metadata)) {
        let rule = "must not specify anything other than name and generateName, but metadata is implicitly specified";
        report.forbidden(&path.child("properties").key("metadata"), rule);
    }
    check(root, path, "at the root", patterns, report);
    root.branches(path).for_each(|(_, place, branch)| check_declared(branch, &place, Some(root), path, report));
}

fn check(node: &Node, path: &Path, position: &str, patterns: &PatternBudget, report: &mut Report) {
    if node.embedded {
        check_embedded(node, path, report);
    } else if node.kind().is_empty() && !node.int_or_string && !node.keeps_unknown() {
        report.required(&path.child("type"), format!("must not be empty {position}"));
    }
    if node.kind() == "array" && node.items().is_none() {
        report.required(&path.child("items"), "must be specified");
    }
    for (keyword, is_set) in [("preserve-unknown-fields", node.keeps_unknown()), ("embedded-resource", node.embedded)] {
        if is_set && node.int_or_string {
            let rule = "must be false if x-kubernetes-int-or-string is true";
            report.invalid(&path.child(&format!("x-kubernetes-{keyword}")), true, rule);
        }
    }
    for (name, kind) in [("kind", "string"), ("apiVersion", "string"), ("metadata", "object")] {
        if let Some(field) = node.properties.get(name).filter(|field| node.is_resource && field.kind() != kind) {
            report.invalid(&path.child("properties").key(name).child("type"), field.kind(), format!("must be {kind}"));
        }
    }
    check_conditions(node, path, true, patterns, report);
    for (place, child) in node.children(path) {
        let is_item = node.items().is_some_and(|items| std::ptr::eq(items, child));
        let position = if is_item { "for specified array items" } else { "for specified object fields" };
        check(child, &place, position, patterns, report);
    }
}

fn check_embedded(node: &Node, path: &Path, report: &mut Report) {
    node.require_type("object", "if x-kubernetes-embedded-resource is true", path, report);
    if !matches!(node.additional(), Additional::Unset) {
        let rule = "must not be used if x-kubernetes-embedded-resource is set";
        report.forbidden(&path.child("additionalProperties"), rule);
    }
    if !node.keeps_unknown() && node.properties.is_empty() {
        let rule =
            "must not be empty if x-kubernetes-embedded-resource is true without x-kubernetes-preserve-unknown-fields";
        report.required(&path.child("properties"), rule);
    }
}

/// Checks a node's pattern and junctions. The one junction that may name types is the spelling of int-or-string.
fn check_conditions(node: &Node, path: &Path, may_spell_types: bool, patterns: &PatternBudget, report: &mut Report) {
    if !node.pattern().is_empty()
        && let Err(error) = patterns.check(node.pattern())
    {
        let rule = format!("must be a valid regular expression, but isn't: {error}");
        report.invalid(&path.child("pattern"), node.pattern(), rule);
    }
    let spells_types = may_spell_types && spells_int_or_string(node);
    let mut is_first_of_all = may_spell_types;
    for (junction, place, branch) in node.branches(path) {
        if junction != Junction::Any || !spells_types {
            check_branch(
                branch,
                &place,
                junction == Junction::All && std::mem::take(&mut is_first_of_all),
                patterns,
                report,
            );
        }
    }
}

fn spells_int_or_string(node: &Node) -> bool {
    node.junctions().iter().any(|(junction, branches)| {
        let kinds = branches.iter().map(|branch| branch.kind());
        *junction == Junction::Any
            && kinds.eq(["integer", "string"])
            && branches.iter().all(|branch| !branch.limits_values() && declarations(branch).count() == 1)
    })
}

fn check_branch(branch: &Node, path: &Path, may_spell_types: bool, patterns: &PatternBudget, report: &mut Report) {
    for (keyword, blank) in declarations(branch) {
        report.forbidden(&path.child(keyword), format!("must be {blank} to be structural"));
    }
    if branch.properties.contains_key("metadata") {
        report.forbidden(&path.child("properties").key("metadata"), "must not be specified in a nested context");
    }
    check_conditions(branch, path, may_spell_types, patterns, report);
    branch.children(path).for_each(|(place, child)| check_branch(child, &place, false, patterns, report));
}

/// The keywords of a node that declare a value's type rather than constrain it, each with the word for its absence.
fn declarations(node: &Node) -> impl Iterator<Item = (&'static str, &'static str)> {
    let keywords = [
        (!node.kind().is_empty(), "type", "empty"),
        (!matches!(node.additional(), Additional::Unset), "additionalProperties", "undefined"),
        (node.default_value().is_some(), "default", "undefined"),
        (node.has_title, "title", "empty"),
        (node.has_description, "description", "empty"),
        (node.nullable, "nullable", "false"),
        (node.keeps_unknown(), "x-kubernetes-preserve-unknown-fields", "false"),
        (node.embedded, "x-kubernetes-embedded-resource", "false"),
        (node.int_or_string, "x-kubernetes-int-or-string", "false"),
        (!node.list_keys().is_empty(), "x-kubernetes-list-map-keys", "empty"),
        (node.list_type().is_some(), "x-kubernetes-list-type", "undefined"),
        (node.map_type().is_some(), "x-kubernetes-map-type", "undefined"),
        (!node.rules().is_empty(), "x-kubernetes-validations", "empty"),
    ];
    keywords.into_iter().filter(|(is_set, ..)| *is_set).map(|(_, keyword, blank)| (keyword, blank))
}

fn restricts_only_names(metadata: &Node) -> bool {
    metadata.properties.iter().all(|(name, _)| name == "name" || name == "generateName")
        && declarations(metadata).all(|(keyword, _)| keyword == "type" || keyword == "default")
        && !metadata.limits_values()
}

/// Every field that a logical junctor mentions must also be declared outside it.
fn check_declared(branch: &Node, place: &Path, declared: Option<&Node>, path: &Path, report: &mut Report) {
    let Some(declared) = declared else {
        return report.required(path, format!("because it is defined in {place}"));
    };
    branch.branches(place).for_each(|(_, place, inner)| check_declared(inner, &place, Some(declared), path, report));
    if let Some(items) = branch.items() {
        check_declared(items, &place.child("items"), declared.items(), &path.child("items"), report);
    }
    for (name, property) in branch.properties.iter() {
        let [place, path] = [place, path].map(|parent| parent.child("properties").key(name));
        check_declared(property, &place, declared.properties.get(name), &path, report);
    }
}

impl Node {
    pub(super) fn require_type(&self, kind: &str, when: &str, path: &Path, report: &mut Report) {
        match self.kind() {
            "" => report.required(&path.child("type"), format!("must be {kind} {when}")),
            other if other != kind => report.invalid(&path.child("type"), other, format!("must be {kind} {when}")),
            _ => {}
        }
    }

    fn limits_values(&self) -> bool {
        let counts = [
            self.max_length(),
            self.min_length(),
            self.max_items(),
            self.min_items(),
            self.max_properties(),
            self.min_properties(),
        ];
        counts.iter().any(Option::is_some)
            || self.maximum().or(self.minimum()).or(self.multiple_of()).is_some()
            || !(self.format().is_empty() && self.pattern().is_empty())
            || !(self.allowed().is_empty() && self.required().is_empty() && self.junctions().is_empty())
    }
}
