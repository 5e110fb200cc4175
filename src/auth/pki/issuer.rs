//! Copies a CA's subject into a certificate's issuer field byte for byte.
//!
//! rcgen keeps only one attribute of each type, so for a CA called `DC=com, DC=example, CN=Issuing` it writes an issuer
//! that no client can find.

use rcgen::{KeyPair, SigningKey};

use crate::auth::der::{SEQUENCE, elements, encode};

const BIT_STRING: u8 = 0x03;
/// The issuer's index among the signed fields: after the version, the serial number and the algorithm.
const ISSUER_FIELD: usize = 3;

/// `certificate` with the subject of `authority` as its issuer, signed again. All are in DER.
pub fn with_exact_issuer(certificate: &[u8], authority: &[u8], key: &KeyPair) -> Option<Vec<u8>> {
    let (_, authority) = x509_parser::parse_x509_certificate(authority).ok()?;
    let [signed, algorithm, _] = elements(certificate)?[..] else { return None };
    let mut fields = elements(signed)?;
    *fields.get_mut(ISSUER_FIELD)? = authority.subject().as_raw();
    let signed = encode(SEQUENCE, &fields);
    let signature = encode(BIT_STRING, &[&[0], &key.sign(&signed).ok()?]);
    Some(encode(SEQUENCE, &[&signed, algorithm, &signature]))
}
