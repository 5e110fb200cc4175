//! The table that a custom resource's printer columns describe.

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;
use serde_json::Value;

use crate::kinds::optional::OptionalText;
use crate::kinds::{Column, table};
use crate::schema::formats;
use crate::schema::jsonpath::JsonPath;
use crate::unstructured;

pub struct Table {
    pub columns: Vec<Column>,
    /// The JSONPath of each column after the name.
    paths: Vec<JsonPath>,
}

impl Table {
    /// As in Kubernetes, the table ends before the first column whose path cannot be read.
    pub fn new(declared: &[CustomResourceColumnDefinition]) -> Self {
        let age = [CustomResourceColumnDefinition {
            name: "Age".to_owned(),
            type_: "date".to_owned(),
            json_path: ".metadata.creationTimestamp".to_owned(),
            ..CustomResourceColumnDefinition::default()
        }];
        let mut table = Self { columns: vec![table::NAME], paths: Vec::new() };
        for column in if declared.is_empty() { &age[..] } else { declared } {
            let Ok(path) = JsonPath::parse(&column.json_path) else { break };
            let description = column.description.given().map(String::from);
            table.paths.push(path);
            table.columns.push(Column {
                name: column.name.clone().into(),
                cell_type: column.type_.clone().into(),
                format: column.format.text().to_owned().into(),
                description: description.unwrap_or_else(|| format!("The value at {}.", column.json_path)).into(),
                priority: column.priority.unwrap_or(0),
            });
        }
        table
    }

    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let cell = |(path, column): (&JsonPath, &Column)| {
            path.find(object).first().and_then(|found| cell(&column.cell_type, found, now)).unwrap_or_default()
        };
        let name = unstructured::text(object, "metadata.name").into();
        std::iter::once(name).chain(self.paths.iter().zip(&self.columns[1..]).map(cell)).collect()
    }
}

fn cell(cell_type: &str, value: &Value, now: Timestamp) -> Option<Value> {
    Some(match (cell_type, value) {
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => value.clone(),
        ("string", Value::Null) => "<no value>".into(),
        ("string", other) => other.to_string().into(),
        ("integer", Value::Number(number)) => number.as_i64().or_else(|| Some(number.as_f64()? as i64))?.into(),
        ("date", Value::String(text)) => match formats::date_time(text) {
            None if !text.is_empty() => "<invalid>".into(),
            time => table::since(time, now).into(),
        },
        _ => return None,
    })
}
