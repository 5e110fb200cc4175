//! Copies a CA's subject into a certificate's issuer field byte for byte.
//!
//! rcgen keeps only one attribute of each type, so for a CA called `DC=com, DC=example, CN=Issuing` it writes an issuer
//! that no client can find.

use rcgen::{KeyPair, SigningKey};
use x509_parser::der_parser::asn1_rs::{Any, FromDer};

const SEQUENCE: u8 = 0x30;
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

fn elements(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut elements) = (Any::from_der(sequence).ok()?.1.data, Vec::new());
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).ok()?;
        elements.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Some(elements)
}

fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length: Vec<_> = contents.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match length[..] {
        [short @ ..0x80] => [vec![tag, short], contents].concat(),
        _ => [vec![tag, 0x80 | length.len() as u8], length, contents].concat(),
    }
}
