//! Works out the object that a write asks for: decoded or patched, in normal form, with defaults and field managers.

use jiff::Timestamp;
use serde_json::Value;

use super::WriteRequest;
use super::options::FieldValidation;
use crate::cluster::Resource;
use crate::cluster::resource::normalize::{
    check_type, normalize_and_default, normalize_and_default_with, set_namespace,
};
use crate::schema::decode::{Document, Nulls};
use crate::schema::field::{Path, Report};
use crate::schema::managed;
use crate::schema::patch::Patch;
use crate::status::{Result, Status, Subject};
use crate::unstructured;

/// A change made by Lodger's own code. It runs again if the object changes meanwhile.
pub type Mutation<'a> = &'a (dyn Fn(&mut Value) -> Result<()> + Sync);

pub enum Edit<'a> {
    /// Replaces the object with one that [`WriteRequest::decode`] has returned.
    Replace(Value),
    Patch(Patch, Document),
    Apply(Document),
    With(Mutation<'a>),
}

const REDACTED: &str = "<secret contents redacted>";

impl WriteRequest {
    /// Reads a whole object of the kind `form` from a request's body.
    pub fn decode(&self, form: &Resource, document: Document) -> Result<Value> {
        self.decode_body(form, document, &[])
    }

    /// As [`Self::decode`], given also the bytes that the document was read from.
    pub fn decode_body(&self, form: &Resource, document: Document, body: &[u8]) -> Result<Value> {
        let Document { mut value, mut duplicates } = document;
        let (kind, version) = check_type(form, &mut value)?;
        managed::preserve_reset(&mut value);
        let refuse = |why: &dyn std::fmt::Display| {
            Status::bad_request(format_args!(
                "{kind} in version {version:?} cannot be handled as a {}: {why}",
                form.info.kind
            ))
        };
        duplicates.extend(normalize_and_default(form, &mut value).map_err(|error| refuse(&error))?);
        if !form.schema().is_custom() {
            crate::schema::decode::put_in_order(&mut duplicates, body);
        }
        self.check_fields(duplicates).map_err(|complaint| refuse(&complaint))?;
        Ok(value)
    }

    /// Warns of unknown and repeated fields, or fails under `fieldValidation=Strict`.
    fn check_fields(&self, complaints: Vec<String>) -> Result<(), String> {
        match self.options.field_validation {
            FieldValidation::Strict if !complaints.is_empty() => {
                Err(format!("strict decoding error: {}", complaints.join(", ")))
            }
            FieldValidation::Warn => {
                self.warnings.add(complaints);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The object of the kind `form` that results from an edit of `live`.
    pub fn resolve(&self, form: &Resource, edit: &Edit, live: Option<&Value>, now: Timestamp) -> Result<Value> {
        let (manager, is_secret) = (self.manager(form, now), form.storage == "secrets");
        let existing = || live.cloned().ok_or_else(|| Status::not_found(self.subject()));
        let mut new = match edit {
            Edit::Replace(object) => object.clone(),
            Edit::With(mutation) => {
                let mut object = existing()?;
                mutation(&mut object)?;
                normalize_and_default(form, &mut object).map_err(Status::internal)?;
                object
            }
            Edit::Patch(patch, document) => {
                let mut object = existing()?;
                let discreet = |status| {
                    if is_secret && matches!(patch, Patch::Strategic) { unquoted_merge(status) } else { status }
                };
                patch.apply(&form.schema(), &mut object, &document.value).map_err(discreet)?;
                let quoted = || if is_secret { REDACTED.to_owned() } else { document.value.to_string() };
                let refuse = |why: String| invalid_patch(quoted(), why);
                check_type(form, &mut object).map_err(|status| refuse(status.message.clone()))?;
                managed::preserve_reset(&mut object);
                let unknown = normalize_and_default(form, &mut object).map_err(|error| refuse(error.to_string()))?;
                self.check_fields([document.duplicates.clone(), unknown].concat()).map_err(refuse)?;
                object
            }
            Edit::Apply(document) => {
                let refuse = |why| Status::bad_request(format_args!("error strict decoding YAML: {why}"));
                self.check_fields(document.duplicates.clone()).map_err(refuse)?;
                let mut object =
                    managed::apply(&form.schema(), live, document.value.clone(), &manager, self.options.force)
                        .map_err(|status| if is_secret { unquoted_apply(status) } else { status })?;
                // Nulls are kept only for CRDs, because the management API's kinds are not checked against a schema's
                // types afterwards.
                let nulls = if form.defined.is_some() { Nulls::Kept } else { Nulls::Dropped };
                normalize_and_default_with(form, &mut object, nulls).map_err(|why| {
                    Status::new(500, "", format_args!("failed to convert new object to proper version: {why}"))
                })?;
                object
            }
        };
        self.check_namespace(&mut new)?;
        match unstructured::text(&new, "metadata.name") {
            name if name == self.key.name() => {}
            "" => {
                let message = format!(
                    "the name of the object ({} based on URL) was undeterminable: name must be provided",
                    self.key.name()
                );
                return Err(Status::bad_request(message));
            }
            name => {
                let message =
                    format!("the name of the object ({name}) does not match the name on the URL ({})", self.key.name());
                return Err(Status::bad_request(message));
            }
        }
        if !matches!(edit, Edit::Apply(_)) {
            managed::record_update(&form.schema(), live, &mut new, &manager);
        }
        Ok(new)
    }

    /// Gives the object the request's namespace, unless it names another.
    pub fn check_namespace(&self, object: &mut Value) -> Result<()> {
        set_namespace(self.key.namespace(), object)
    }
}

/// Redacts an error of a strategic merge, which quotes the maps that it is about.
fn unquoted_merge(mut status: Status) -> Status {
    if let Some(at) = status.message.find("map[") {
        status.message.replace_range(at.., REDACTED);
    }
    status
}

/// Redacts an error of an apply, which quotes a value of the wrong type, such as a password that YAML read as a number.
fn unquoted_apply(mut status: Status) -> Status {
    if let Some(at) = status.message.find("got &") {
        status.message.replace_range(at.., &format!("got {REDACTED}"));
    }
    status
}

fn invalid_patch(patch: String, why: String) -> Status {
    let mut report = Report::default();
    report.invalid(&Path::new("patch"), patch, why);
    Status::invalid(Subject { group: "", kind: "", name: "" }, &report.errors)
}
