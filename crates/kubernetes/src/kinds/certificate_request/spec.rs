//! Validates the spec of a new CertificateSigningRequest.

use std::collections::HashSet;

use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;

use super::ParsedCsr;
use crate::kinds::names;
use crate::kinds::optional::OptionalList;
use crate::schema::field::{Path, Report};

const USAGES: &[&str] = &[
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "data encipherment",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];

pub fn validate(spec: &CertificateSigningRequestSpec, report: &mut Report) {
    if let Err(fault) = ParsedCsr::read(&spec.request.0) {
        report.invalid(&Path::new("spec.request"), Some(&spec.request).filter(|pem| !pem.0.is_empty()), fault);
    }
    let (path, mut seen) = (Path::new("spec.usages"), HashSet::new());
    if spec.usages.items().is_empty() {
        report.required(&path, "");
    }
    for (path, usage) in spec.usages.at(&path) {
        report.one_of(&path, usage, USAGES);
        report.unique(&path, usage, &mut seen);
    }
    check_signer(&spec.signer_name, report);
    if let Some(seconds @ ..600) = spec.expiration_seconds {
        let rule = "may not specify a duration less than 600 seconds (10 minutes)";
        report.invalid(&Path::new("spec.expirationSeconds"), seconds, rule);
    }
}

fn check_signer(name: &str, report: &mut Report) {
    let path = Path::new("spec.signerName");
    if name == "kubernetes.io/legacy-unknown" {
        return report.invalid(&path, name, "the legacy signerName is not allowed via this API version");
    }
    if !report.require(&path, name) {
        return;
    }
    let Some((domain, rest)) = name.split_once('/').filter(|(_, rest)| !rest.contains('/')) else {
        let rule = "must be a fully qualified domain and path of the form 'example.com/signer-name'";
        return report.invalid(&path, name, rule);
    };
    report.max_bytes(&path, domain, 253);
    report.check(&path, domain, |domain| first_bad_label(domain, names::dns_label));
    if !domain.contains('.') {
        report.invalid(&path, domain, "should be a domain with at least two segments separated by dots");
    }
    report.check(&path, rest, |rest| first_bad_label(rest, names::dns_subdomain));
    report.max_bytes(&path, name, 571);
}

fn first_bad_label(dotted: &str, syntax: fn(&str) -> Vec<String>) -> Vec<String> {
    let faults = |label| syntax(label).iter().map(|fault| format!("validating label {label:?}: {fault}")).collect();
    dotted.split('.').map(faults).find(|faults: &Vec<_>| !faults.is_empty()).unwrap_or_default()
}
