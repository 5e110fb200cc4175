//! Takes DER sequences apart and puts them together, for the few forms that rcgen cannot write.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use x509_parser::der_parser::asn1_rs::{Any, FromDer};

pub const SEQUENCE: u8 = 0x30;

pub fn contents(element: &[u8]) -> Option<&[u8]> {
    Some(Any::from_der(element).ok()?.1.data)
}

pub fn elements(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut elements) = (contents(sequence)?, Vec::new());
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).ok()?;
        elements.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Some(elements)
}

pub fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length: Vec<_> = contents.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match length[..] {
        [short @ ..0x80] => [vec![tag, short], contents].concat(),
        _ => [vec![tag, 0x80 | length.len() as u8], length, contents].concat(),
    }
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
