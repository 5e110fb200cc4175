//! A CertificateSigningRequest's status. The `approval` subresource approves or denies it, and `status` writes the
//! rest.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::certificates::v1::{CertificateSigningRequestCondition, CertificateSigningRequestStatus};
use serde_json::Value;
use x509_parser::pem::Pem;

use crate::kinds::optional::OptionalList;
use crate::kinds::{Subresource, Write};
use crate::schema::field::{Path, Report};
use crate::unstructured;

const VERDICTS: [&str; 2] = ["Approved", "Denied"];
/// The conditions that can only be true, and cannot be removed.
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];

pub fn prepare(request: &mut Value, old: &Value, write: &Write) {
    if write.subresource == Some(Subresource::Approval) {
        unstructured::copy(request, "status.certificate", old);
    }
    let old_conditions = unstructured::get(old, "status.conditions").and_then(Value::as_array).into_iter().flatten();
    let by_type: HashMap<_, _> =
        old_conditions.map(|condition| (unstructured::text(condition, "type"), condition)).collect();
    for condition in unstructured::each(request, "status.conditions") {
        let name = unstructured::text(condition, "type");
        match by_type.get(name) {
            Some(&old) if write.is_status() && VERDICTS.contains(&name) => condition.clone_from(old),
            Some(&old) if old.get("status") == condition.get("status") => {
                unstructured::set(condition, "lastTransitionTime", old.get("lastTransitionTime").cloned());
            }
            _ => {}
        }
        unstructured::set(condition, "lastUpdateTime", write.time());
        unstructured::set(condition, "lastTransitionTime", write.time());
    }
}

pub fn validate(
    status: &CertificateSigningRequestStatus,
    old: &CertificateSigningRequestStatus,
    write: &Write,
    report: &mut Report,
) {
    let path = Path::new("status.conditions");
    check_conditions(status.conditions.items(), &path, report);
    for name in FINAL {
        let count = |status: &CertificateSigningRequestStatus| {
            status.conditions.items().iter().filter(|condition| condition.type_ == name).count()
        };
        if count(status) < count(old) {
            report.forbidden(&path, format!("updates may not remove a condition of type {name:?}"));
        } else if count(status) > count(old) && write.is_status() && VERDICTS.contains(&name) {
            report.forbidden(&path, format!("updates may not add a condition of type {name:?}"));
        }
    }
    if status.certificate != old.certificate {
        let path = Path::new("status.certificate");
        if let Some(Err(fault)) = status.certificate.as_ref().map(|pem| check_certificates(&pem.0)) {
            report.invalid(&path, "<certificate data>", fault);
        }
        if old.certificate.is_some() {
            report.forbidden(&path, "updates may not modify existing certificate content");
        }
    }
}

fn check_conditions(conditions: &[CertificateSigningRequestCondition], list: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, condition) in conditions.at(list) {
        let name = condition.type_.as_str();
        report.require(&path.child("type"), name);
        let states: &[&str] = if FINAL.contains(&name) { &["True"] } else { &["False", "True", "Unknown"] };
        report.required_one_of(&path.child("status"), &condition.status, states);
        report.unique(&path.child("type"), name, &mut seen);
        if VERDICTS.contains(&name) && VERDICTS.iter().all(|verdict| seen.contains(verdict)) {
            report.invalid(list, name, "Approved and Denied conditions are mutually exclusive");
        }
    }
}

fn check_certificates(pem: &[u8]) -> Result<(), String> {
    let blocks: Vec<_> = Pem::iter_from_buffer(pem).map_while(Result::ok).collect();
    for block in &blocks {
        if block.label != "CERTIFICATE" {
            return Err(format!("only CERTIFICATE PEM blocks are allowed, found {:?}", block.label));
        }
        block.parse_x509().map_err(|_| "x509: malformed certificate")?;
    }
    if blocks.is_empty() { Err("must contain at least one CERTIFICATE PEM block".to_owned()) } else { Ok(()) }
}
