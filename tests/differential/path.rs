//! Paths into JSON, such as `spec.ports.0.name` and `metadata.labels[example.com/key]`, and edits by them.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex::Regex;
use serde_json::{Value, json};

use crate::case::Variant;

fn segments(path: &str) -> Vec<&str> {
    static SEGMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[([^\]]*)\]|([^.\[]+)").expect("a regex"));
    SEGMENT.captures_iter(path).map(|found| found.extract::<1>().1[0]).collect()
}

pub fn get<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    segments(path).into_iter().try_fold(root, |value, segment| match value {
        Value::Array(items) => items.get(segment.parse::<usize>().ok()?),
        _ => value.get(segment),
    })
}

/// Calls `visit` on everything at `path`, in which `*` is any key or index.
pub fn each(root: &mut Value, path: &str, visit: &mut dyn FnMut(&mut Value)) {
    fn descend(value: &mut Value, path: &[&str], visit: &mut dyn FnMut(&mut Value)) {
        let Some((first, rest)) = path.split_first() else { return visit(value) };
        let children: Vec<_> = match value {
            Value::Object(members) => members.iter_mut().map(|(key, child)| (key.clone(), child)).collect(),
            Value::Array(items) => items.iter_mut().enumerate().map(|(at, child)| (at.to_string(), child)).collect(),
            _ => return,
        };
        for (_, child) in children.into_iter().filter(|(key, _)| *first == "*" || key == first) {
            descend(child, rest, visit);
        }
    }
    descend(root, &segments(path), visit);
}

pub fn edit(root: &mut Value, variant: &Variant) -> Result<()> {
    for (path, value) in variant {
        match (path.as_str(), value) {
            ("merge", patch) => json_patch::merge(root, patch),
            (_, Value::Null) => remove(root, &segments(path)).with_context(|| format!("no {path} to remove"))?,
            _ => *reach(root, &segments(path)).with_context(|| format!("cannot set {path}"))? = value.clone(),
        }
    }
    Ok(())
}

fn remove(root: &mut Value, path: &[&str]) -> Option<()> {
    let (last, above) = path.split_last()?;
    match reach(root, above).ok()? {
        Value::Object(members) => members.remove(*last).map(drop),
        Value::Array(items) => last.parse().ok().filter(|at| *at < items.len()).map(|at| drop(items.remove(at))),
        _ => None,
    }
}

/// The place at `path`, made if need be.
fn reach<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Value> {
    let Some((&first, rest)) = path.split_first() else { return Ok(value) };
    if value.is_null() {
        *value = if matches!(first, "+" | "0") { json!([]) } else { json!({}) };
    }
    let child = match value {
        Value::Object(members) => members.entry(first).or_insert(Value::Null),
        Value::Array(items) => {
            let at = if first == "+" { items.len() } else { first.parse()? };
            if at == items.len() {
                items.push(Value::Null);
            }
            items.get_mut(at).context("the list is too short")?
        }
        other => bail!("{other} has no {first}"),
    };
    reach(child, rest)
}

#[test]
fn edits_set_append_remove_and_merge() {
    let mut object = json!({"a": [1, 2], "b": {"c": 1, "d": 2}});
    let variant = json!({"a.+": 3, "a[0]": null, "b.c": null, "e[x.y].0.z": true, "merge": {"b": {"f": 1}}});
    edit(&mut object, variant.as_object().unwrap()).unwrap();
    assert_eq!(object, json!({"a": [2, 3], "b": {"d": 2, "f": 1}, "e": {"x.y": [{"z": true}]}}));
    assert!(edit(&mut object, json!({"b.typo": null}).as_object().unwrap()).is_err());
}
