//! Says where two large values differ, rather than printing both.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Default)]
pub struct Differences(Vec<String>);

impl Differences {
    pub fn compare(&mut self, path: &str, ours: &Value, real: &Value) {
        match (ours, real) {
            (Value::Object(a), Value::Object(b)) => {
                for key in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                    let absent = Value::from("(absent)");
                    self.compare(
                        &format!("{path} {key}"),
                        a.get(key).unwrap_or(&absent),
                        b.get(key).unwrap_or(&absent),
                    );
                }
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                a.iter().zip(b).enumerate().for_each(|(index, (a, b))| self.compare(&format!("{path} {index}"), a, b));
            }
            _ if ours != real => {
                self.0.push(format!("{path}: ours {:.200}, real {:.200}", ours.to_string(), real.to_string()))
            }
            _ => {}
        }
    }

    #[track_caller]
    pub fn assert_none(self) {
        assert!(self.0.is_empty(), "{} differences:\n{}", self.0.len(), self.0[..self.0.len().min(40)].join("\n"));
    }
}
