//! CertificateSigningRequests. The spec is immutable; approvers add conditions, and a signer adds the certificate.

mod pkcs10;
mod spec;
mod status;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequestSpec, CertificateSigningRequestStatus};
use serde_json::{Value, json};

pub use self::pkcs10::ParsedCsr;
use super::optional::{OptionalList, OptionalText};
use super::table::{self, AGE, NAME, cells, selectable};
use super::view::Object;
use super::{Column, Kind, Policy, SelectableField, Write, names};
use crate::schema::field::Report;
use crate::unstructured;

pub const REQUESTS: &str = "certificatesigningrequests.certificates.k8s.io";
/// The signer of client certificates for the API server.
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

pub type Request = Object<CertificateSigningRequestSpec, CertificateSigningRequestStatus>;

pub struct CertificateRequests;

impl Kind for CertificateRequests {
    type View = Request;

    const POLICY: Policy = Policy { check_name: names::path_segment_name, ..Policy::DEFAULT };
    const COLUMNS: &'static [Column] = &[
        NAME,
        AGE,
        Column::text("SignerName", "Who is asked to sign."),
        Column::text("Requestor", "Who asked."),
        Column::text("RequestedDuration", "How long the certificate should last."),
        Column::text("Condition", "What has become of the request."),
    ];
    const FIELDS: &'static [SelectableField] = &[selectable!("spec.signerName", "/spec/signerName")];

    fn prepare(request: &mut Value, old: Option<&Value>, write: &Write) {
        if let Some(old) = old {
            unstructured::copy(request, "spec", old);
            return status::prepare(request, old, write);
        }
        let user = write.user;
        let identity = [
            ("username", json!(user.name)),
            ("uid", json!(user.uid)),
            ("groups", json!(user.groups)),
            ("extra", json!(user.extra)),
        ];
        unstructured::remove_all(request, "spec", &identity.each_ref().map(|(field, _)| *field));
        let known = identity.into_iter().filter(|(_, value)| !unstructured::is_zero(value));
        unstructured::merge(request, "spec", known.map(|(field, value)| (field.to_owned(), value)));
    }

    fn validate(request: &Request, old: Option<&Request>, write: &Write, report: &mut Report) {
        match old {
            None => spec::validate(&request.spec, report),
            Some(old) => status::validate(&request.status, &old.status, write, report),
        }
    }

    fn cells(request: &Request, now: Timestamp) -> Vec<Value> {
        let Request { metadata, spec, status } = request;
        let has = |name: &&str| status.conditions.items().iter().any(|condition| condition.type_ == *name);
        let verdict = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
        let states = [Some(verdict), Some("Failed").filter(has), status.certificate.as_ref().map(|_| "Issued")];
        cells![
            table::name(metadata),
            table::age(metadata, now),
            spec.signer_name.as_str(),
            spec.username.text(),
            table::or_none(spec.expiration_seconds.map(|seconds| table::human_duration(seconds.into())).text()),
            states.into_iter().flatten().collect::<Vec<_>>().join(","),
        ]
    }
}
