//! Parses a PKCS #10 certificate request.

use x509_parser::pem::Pem;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509CertificationRequest};

pub struct ParsedCsr {
    /// The common name.
    pub user: String,
    /// The organizations.
    pub groups: Vec<String>,
    /// A `SubjectPublicKeyInfo`, in DER.
    pub public_key: Vec<u8>,
}

impl ParsedCsr {
    pub fn read(pem: &[u8]) -> Result<Self, &'static str> {
        let block =
            Pem::iter_from_buffer(pem).next().and_then(Result::ok).filter(|block| block.label == "CERTIFICATE REQUEST");
        let block = block.ok_or("PEM block type must be CERTIFICATE REQUEST")?;
        let (_, request) =
            X509CertificationRequest::from_der(&block.contents).map_err(|_| "x509: malformed certificate request")?;
        request.verify_signature().map_err(|_| {
            "x509: the request must be signed by its own key, which must be Ed25519, P-256, P-384, or RSA of 2048 bits or more"
        })?;
        let info = &request.certification_request_info;
        let text = |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(String::from);
        Ok(Self {
            user: info.subject.iter_common_name().filter_map(text).last().unwrap_or_default(),
            groups: info.subject.iter_organization().filter_map(text).collect(),
            public_key: info.subject_pki.raw.to_vec(),
        })
    }
}
