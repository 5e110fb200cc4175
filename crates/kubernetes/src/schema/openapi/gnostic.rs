//! A version 2 document in the protobuf form of Google's gnostic, which is the only form that client-go asks for.
//!
//! Each message is a table from JSON keys to field numbers. It covers what Kubernetes publishes.

use serde_json::Value;

use self::Form::{Any, Double, Flag, Integer, Message, Named, Repeated, Text, Within};
use crate::schema::protobuf::Writer;

/// How a JSON value is written as a field.
enum Form {
    Text,
    Flag,
    Integer,
    Double,
    /// Any value, as YAML text.
    Any,
    Message(&'static Layout),
    /// One field for each item of a list. A lone value counts as a list of one.
    Repeated(&'static Form),
    /// One field for each member of an object, holding its name and its value.
    Named(&'static Form),
    /// In a wrapping message, under this number.
    Within(u32, &'static Form),
    /// The form depends on the value.
    Chosen(fn(&Value) -> &'static Form),
}

struct Layout {
    fields: &'static [(&'static str, u32, Form)],
    /// The number under which the keys that start with `x-` go.
    extensions: u32,
}

const NAME: u32 = 1;
const VALUE: u32 = 2;
const YAML: u32 = 2;

static DOCUMENT: Layout = Layout {
    fields: &[
        ("swagger", 1, Text),
        ("info", 2, Message(&Layout { fields: &[("title", 1, Text), ("version", 2, Text)], extensions: 7 })),
        ("paths", 8, Within(2, &Named(&Message(&PATH_ITEM)))),
        ("definitions", 9, Within(1, &Named(&Message(&SCHEMA)))),
        ("parameters", 10, Within(1, &Named(&Form::Chosen(parameter)))),
        ("security", 12, Repeated(&Within(1, &Named(&Within(1, &Repeated(&Text)))))),
        ("securityDefinitions", 13, Within(1, &Named(&Within(2, &Message(&API_KEY))))),
    ],
    extensions: 16,
};

static API_KEY: Layout = Layout {
    fields: &[("type", 1, Text), ("name", 2, Text), ("in", 3, Text), ("description", 4, Text)],
    extensions: 5,
};

static PATH_ITEM: Layout = Layout {
    fields: &[
        ("get", 2, Message(&OPERATION)),
        ("put", 3, Message(&OPERATION)),
        ("post", 4, Message(&OPERATION)),
        ("delete", 5, Message(&OPERATION)),
        ("options", 6, Message(&OPERATION)),
        ("head", 7, Message(&OPERATION)),
        ("patch", 8, Message(&OPERATION)),
        ("parameters", 9, Repeated(&Form::Chosen(parameter_or_reference))),
    ],
    extensions: 10,
};

static OPERATION: Layout = Layout {
    fields: &[
        ("tags", 1, Repeated(&Text)),
        ("description", 3, Text),
        ("operationId", 5, Text),
        ("produces", 6, Repeated(&Text)),
        ("consumes", 7, Repeated(&Text)),
        ("parameters", 8, Repeated(&Form::Chosen(parameter_or_reference))),
        ("responses", 9, Within(1, &Named(&Within(1, &Message(&RESPONSE))))),
        ("schemes", 10, Repeated(&Text)),
    ],
    extensions: 13,
};

static RESPONSE: Layout =
    Layout { fields: &[("description", 1, Text), ("schema", 2, Within(1, &Message(&SCHEMA)))], extensions: 5 };

static BODY_PARAMETER: Layout = Layout {
    fields: &[
        ("description", 1, Text),
        ("name", 2, Text),
        ("in", 3, Text),
        ("required", 4, Flag),
        ("schema", 5, Message(&SCHEMA)),
    ],
    extensions: 6,
};

static QUERY_PARAMETER: Layout = Layout {
    fields: &[
        ("required", 1, Flag),
        ("in", 2, Text),
        ("description", 3, Text),
        ("name", 4, Text),
        ("type", 6, Text),
        ("uniqueItems", 20, Flag),
    ],
    extensions: 23,
};

static PATH_PARAMETER: Layout = Layout {
    fields: &[
        ("required", 1, Flag),
        ("in", 2, Text),
        ("description", 3, Text),
        ("name", 4, Text),
        ("type", 5, Text),
        ("uniqueItems", 19, Flag),
    ],
    extensions: 22,
};

static SCHEMA: Layout = Layout {
    fields: &[
        ("$ref", 1, Text),
        ("format", 2, Text),
        ("title", 3, Text),
        ("description", 4, Text),
        ("default", 5, Any),
        ("multipleOf", 6, Double),
        ("maximum", 7, Double),
        ("exclusiveMaximum", 8, Flag),
        ("minimum", 9, Double),
        ("exclusiveMinimum", 10, Flag),
        ("maxLength", 11, Integer),
        ("minLength", 12, Integer),
        ("pattern", 13, Text),
        ("maxItems", 14, Integer),
        ("minItems", 15, Integer),
        ("uniqueItems", 16, Flag),
        ("maxProperties", 17, Integer),
        ("minProperties", 18, Integer),
        ("required", 19, Repeated(&Text)),
        ("enum", 20, Repeated(&Any)),
        ("additionalProperties", 21, Form::Chosen(schema_or_flag)),
        ("type", 22, Within(1, &Repeated(&Text))),
        ("items", 23, Within(1, &Repeated(&Message(&SCHEMA)))),
        ("properties", 25, Within(1, &Named(&Message(&SCHEMA)))),
    ],
    extensions: 31,
};

fn parameter(value: &Value) -> &'static Form {
    static BODY: Form = Within(1, &Message(&BODY_PARAMETER));
    static PATH: Form = Within(2, &Within(4, &Message(&PATH_PARAMETER)));
    static QUERY: Form = Within(2, &Within(3, &Message(&QUERY_PARAMETER)));
    match value["in"].as_str() {
        Some("body") => &BODY,
        Some("path") => &PATH,
        _ => &QUERY,
    }
}

fn parameter_or_reference(value: &Value) -> &'static Form {
    static REFERENCE: Form = Within(2, &Message(&Layout { fields: &[("$ref", 1, Text)], extensions: 3 }));
    static PARAMETER: Form = Within(1, &Form::Chosen(parameter));
    if value.get("$ref").is_some() { &REFERENCE } else { &PARAMETER }
}

fn schema_or_flag(value: &Value) -> &'static Form {
    static ALLOWED: Form = Within(1, &Message(&SCHEMA));
    if value.is_boolean() { &Within(2, &Flag) } else { &ALLOWED }
}

/// Encodes a version 2 document as `application/com.github.proto-openapi.spec.v2@v1.0+protobuf`.
pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    let mut writer = Writer::default();
    message(&mut writer, &DOCUMENT, document);
    writer.into()
}

fn message(writer: &mut Writer, layout: &Layout, object: &Value) {
    for (key, value) in object.as_object().into_iter().flatten() {
        if let Some((_, number, form)) = layout.fields.iter().find(|(known, ..)| known == key) {
            field(writer, *number, form, value);
        } else if key.starts_with("x-") {
            named(writer, layout.extensions, key, &Any, value);
        }
    }
}

fn named(writer: &mut Writer, number: u32, name: &str, form: &Form, value: &Value) {
    writer.message(number, |writer| {
        writer.bytes(NAME, name);
        field(writer, VALUE, form, value);
    });
}

fn field(writer: &mut Writer, number: u32, form: &Form, value: &Value) {
    match form {
        Text => writer.bytes(number, value.as_str().unwrap_or_default()),
        Flag => writer.varint(number, (*value == true).into()),
        Integer => writer.varint(number, value.as_i64().unwrap_or_default()),
        Double => writer.double(number, value.as_f64().unwrap_or_default()),
        Any => writer.message(number, |writer| writer.bytes(YAML, yaml_text(value))),
        Message(layout) => writer.message(number, |writer| message(writer, layout, value)),
        Repeated(item) => {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            items.iter().for_each(|value| field(writer, number, item, value));
        }
        Named(member) => {
            value
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| named(writer, number, name, member, value));
        }
        Within(inner, form) => writer.message(number, |writer| field(writer, *inner, form, value)),
        Form::Chosen(choose) => field(writer, number, choose(value), value),
    }
}

/// JSON is YAML, once the control characters that only JSON lets through are escaped.
fn yaml_text(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}
