//! Reads and writes YAML. The reader builds a value from parser events without recursing.

use std::borrow::Cow;
use std::collections::HashMap;

use encoding_rs::{Encoding, UTF_8};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle};

use super::trail::Complaints;
use super::{DecodeError, Document, MAX_DEPTH, ValueBudget, yaml_scalar};

/// Roughly how many bytes of memory anchors and aliases may copy.
const COPY_BUDGET: usize = 32 << 20;
const SCALAR_WEIGHT: usize = 32;
const COLLECTION_WEIGHT: usize = 512;

/// Parses the first document in `bytes` as Kubernetes does: YAML 1.1 scalars, keys turned into strings, aliases and
/// merge keys expanded. An empty input is `null`.
pub fn yaml(bytes: &[u8]) -> Result<Document, DecodeError> {
    Ok(documents(bytes, 1)?.pop().unwrap_or(Document { value: Value::Null, duplicates: Vec::new() }))
}

/// Every document that is not empty.
pub fn yaml_stream(bytes: &[u8]) -> Result<Vec<Document>, DecodeError> {
    Ok(documents(bytes, usize::MAX)?.into_iter().filter(|document| !document.value.is_null()).collect())
}

fn documents(bytes: &[u8], most: usize) -> Result<Vec<Document>, DecodeError> {
    let text = text(bytes)?;
    // Kubernetes adds no line feed to a block scalar that ends the file without one.
    let mut options = Options::default();
    options.block_scalar_eof_without_line_feed = true;

    let (mut builder, mut documents) = (Builder::default(), Vec::new());
    for event in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = event.map_err(|error| at_line(error.marker().line(), error.info()))?;
        if matches!(event, Event::DocumentEnd { .. }) {
            // The budgets are for all documents together, as all are kept.
            let Builder { root, duplicates, copied, room, .. } = std::mem::take(&mut builder);
            (builder.copied, builder.room) = (copied, room);
            documents.push(Document { value: root, duplicates: duplicates.into() });
            if documents.len() == most {
                break;
            }
        }
        let line = span.start.line();
        builder.accept(event, line).map_err(|error| at_line(line, error))?;
    }
    Ok(documents)
}

fn at_line(line: usize, problem: impl std::fmt::Display) -> DecodeError {
    DecodeError(format!("yaml: line {line}: {problem}"))
}

/// UTF-8, or the UTF-16 that Windows shells write.
fn text(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    if encoding == UTF_8 {
        let text = str::from_utf8(bytes).map_err(|error| DecodeError(format!("yaml: {error}")))?;
        return Ok(text[mark..].into());
    }
    // An odd byte at the end, such as a line feed that another shell appended, is ignored.
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..bytes.len() / 2 * 2]);
    text.ok_or_else(|| DecodeError("yaml: invalid utf-16: lone surrogate found".into()))
}

#[derive(Clone)]
struct Node {
    value: Value,
    line: usize,
    weight: usize,
    /// How many collections nest in it, itself included.
    height: usize,
    is_merge_key: bool,
}

/// A collection whose end has not been read yet.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<Node>,
}

#[derive(Default)]
struct Builder {
    root: Value,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    room: ValueBudget,
    duplicates: Complaints,
}

impl Builder {
    fn accept(&mut self, event: Event, line: usize) -> Result<(), DecodeError> {
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } => return self.begin(Value::Array(Vec::new()), anchor_id, line),
            Event::MappingStart { anchor_id, .. } => return self.begin(Value::Object(Map::new()), anchor_id, line),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(open) => (open.node, open.anchor),
                None => return Ok(()),
            },
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let value = match tag {
                    Some(tag) => yaml_scalar::tagged(&text, tag.core_suffix().unwrap_or(tag.suffix()))?,
                    None if plain => yaml_scalar::plain(&text)?,
                    None => text.as_ref().into(),
                };
                self.room.value(&value)?;
                let weight = SCALAR_WEIGHT + text.len();
                (Node { value, line, weight, height: 0, is_merge_key: plain && text == "<<" }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => (Node { line, ..self.alias(anchor_id)? }, 0),
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.charge(node.weight)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.add(node, &mut self.duplicates)?,
            None => self.root = node.value,
        }
        Ok(())
    }

    fn begin(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), DecodeError> {
        if self.open.len() >= MAX_DEPTH {
            return Err(DecodeError::too_deep());
        }
        self.room.collection()?;
        let node = Node { value, line, weight: COLLECTION_WEIGHT, height: 1, is_merge_key: false };
        self.open.push(Open { node, anchor, key: None });
        Ok(())
    }

    fn alias(&mut self, anchor: usize) -> Result<Node, DecodeError> {
        let node = self.anchors.get(&anchor).ok_or_else(|| DecodeError::new("an anchor's value contains itself"))?;
        if self.open.len() + node.height > MAX_DEPTH {
            return Err(DecodeError::too_deep());
        }
        let node = node.clone();
        self.charge(node.weight)?;
        self.room.value(&node.value)?;
        Ok(node)
    }

    fn charge(&mut self, weight: usize) -> Result<(), DecodeError> {
        self.copied += weight;
        if self.copied > COPY_BUDGET { Err(DecodeError::new("document contains excessive aliasing")) } else { Ok(()) }
    }
}

impl Open {
    fn add(&mut self, child: Node, duplicates: &mut Complaints) -> Result<(), DecodeError> {
        self.node.weight += child.weight;
        self.node.height = self.node.height.max(child.height + 1);
        match (&mut self.node.value, self.key.take()) {
            (Value::Array(items), _) => items.push(child.value),
            (Value::Object(members), Some(key)) => {
                let mut set = |key: String, value| {
                    if members.contains_key(&key) {
                        duplicates.add(|| format!("line {}: key {key:?} already set in map", child.line));
                    }
                    members.insert(key, value);
                };
                if key.is_merge_key {
                    merged(child.value)?.into_iter().for_each(|(key, value)| set(key, value));
                } else {
                    set(key_text(key.value)?, child.value);
                }
            }
            _ => self.key = Some(child),
        }
        Ok(())
    }
}

/// The members that `<<` brings in, in an order in which the last wins.
fn merged(source: Value) -> Result<Vec<(String, Value)>, DecodeError> {
    let sources = if let Value::Array(sources) = source { sources } else { vec![source] };
    let mut merged = Vec::new();
    for source in sources.into_iter().rev() {
        let Value::Object(members) = source else {
            return Err(DecodeError::new("map merge requires map or sequence of maps as the value"));
        };
        merged.extend(members);
    }
    Ok(merged)
}

fn key_text(key: Value) -> Result<String, DecodeError> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        _ => Err(DecodeError::new("unsupported map key: it must be a string, a number or a boolean")),
    }
}

/// Writes YAML that Kubernetes, and [`yaml`], read back as the same value.
pub fn to_yaml(value: &Value) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: true, folded_wrap_chars: usize::MAX };
    // JSON is valid YAML, so it is a correct fallback.
    serde_saphyr::to_string_with_options(&Unambiguous(value), options).unwrap_or_else(|_| format!("{value}\n"))
}

/// Has the writer, which follows YAML 1.2, also quote the strings that YAML 1.1 would take for something else.
struct Unambiguous<'a, T: ?Sized>(&'a T);

impl Serialize for Unambiguous<'_, Value> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => Unambiguous(text.as_str()).serialize(writer),
            Value::Array(items) => writer.collect_seq(items.iter().map(Unambiguous)),
            Value::Object(members) => {
                writer.collect_map(members.iter().map(|(key, value)| (Unambiguous(key.as_str()), Unambiguous(value))))
            }
            other => other.serialize(writer),
        }
    }
}

impl Serialize for Unambiguous<'_, str> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        if yaml_scalar::needs_quotes(self.0) {
            serde_saphyr::DoubleQuoted(self.0).serialize(writer)
        } else {
            writer.serialize_str(self.0)
        }
    }
}
