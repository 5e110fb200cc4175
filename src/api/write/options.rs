//! The options of a create, an update or a patch.

use compact_str::CompactString;
use http::HeaderMap;
use http::header::USER_AGENT;
use serde_json::{Value, json};

use crate::protocol::request::{Query, Verb};
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};

const MAX_MANAGER_BYTES: usize = 128;

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub dry_run: bool,
    pub manager: CompactString,
    /// Whether the request set `fieldManager`. Otherwise the manager comes from its `User-Agent`.
    pub names_manager: bool,
    pub field_validation: FieldValidation,
    /// Set for a step of a request that webhooks and policies have seen already, such as the deletion in an eviction.
    pub admitted: bool,
    pub force: bool,
    /// Whether one of Lodger's controllers makes the write, and not a client.
    pub is_own: bool,
    /// When the client stops waiting.
    pub deadline: Option<tokio::time::Instant>,
}

impl Options {
    pub fn parse(verb: Verb, is_apply: bool, query: &Query, headers: &HeaderMap) -> Result<Self> {
        let mut report = Report::default();
        let (manager, path) = (query.text("fieldManager"), Path::new("fieldManager"));
        if is_apply && manager.is_empty() {
            report.required(&path, "is required for apply patch");
        }
        if verb == Verb::Patch && !is_apply && query.option("force").is_some() {
            report.forbidden(&Path::new("force"), "may not be specified for non-apply patch");
        }
        if manager.len() > MAX_MANAGER_BYTES {
            report.too_long(&path, MAX_MANAGER_BYTES);
        }
        for (at, c) in manager.char_indices().filter(|(_, c)| c.is_control()) {
            report.invalid(&path, manager, format!("invalid character U+{:04X} (at position {at})", u32::from(c)));
        }
        let dry_run = check_dry_run(&query.all("dryRun").collect::<Vec<_>>(), &mut report);
        let field_validation = match query.text("fieldValidation") {
            "Ignore" => FieldValidation::Ignore,
            "Strict" => FieldValidation::Strict,
            "" | "Warn" => FieldValidation::Warn,
            other => {
                report.not_supported(&Path::new("fieldValidation"), other, &["", "Ignore", "Strict", "Warn"]);
                FieldValidation::Warn
            }
        };
        let kind = match verb {
            Verb::Update => "UpdateOptions",
            Verb::Patch => "PatchOptions",
            _ => "CreateOptions",
        };
        invalid_options(kind, &report)?;
        let names_manager = !manager.is_empty();
        let manager = if names_manager { manager.into() } else { program_of(headers) };
        Ok(Self { dry_run, manager, names_manager, field_validation, force: query.flag("force"), ..Self::default() })
    }

    /// The options as they are sent to webhooks and policies.
    pub fn to_value(&self, kind: &str) -> Value {
        let mut value = json!({"apiVersion": "meta.k8s.io/v1", "kind": kind});
        if self.dry_run {
            value["dryRun"] = json!(["All"]);
        }
        if self.names_manager {
            value["fieldManager"] = json!(self.manager);
        }
        if self.field_validation != FieldValidation::default() {
            value["fieldValidation"] = json!(format!("{:?}", self.field_validation));
        }
        value
    }
}

pub(super) fn check_dry_run(values: &[impl AsRef<str> + serde::Serialize], report: &mut Report) -> bool {
    if values.iter().any(|value| value.as_ref() != "All") {
        report.not_supported(&Path::new("dryRun"), values, &["All"]);
    }
    !values.is_empty()
}

/// The manager of a client that names none: its `User-Agent` up to the first slash.
fn program_of(headers: &HeaderMap) -> CompactString {
    let agent = headers.get(USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes())).unwrap_or_default();
    let mut program: CompactString = agent.chars().take_while(|c| *c != '/').filter(|c| !c.is_control()).collect();
    program.truncate(program.floor_char_boundary(MAX_MANAGER_BYTES));
    program
}

pub fn invalid_options(kind: &str, report: &Report) -> Result<()> {
    match report.errors.as_slice() {
        [] => Ok(()),
        errors => Err(Status::invalid(Subject { group: "meta.k8s.io", kind, name: "" }, errors)),
    }
}
