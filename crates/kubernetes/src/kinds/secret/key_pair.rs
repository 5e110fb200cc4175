//! Whether a TLS Secret's certificate and key belong together.

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use x509_parser::der_parser::parse_der;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

pub fn check(certificate: &[u8], key: &[u8]) -> Result<(), String> {
    let certificate = find(certificate, |label| label == "CERTIFICATE").map_err(|skipped| match &skipped[..] {
        [] => "tls: failed to find any PEM data in certificate input".to_owned(),
        [only] if is_key(only) => "tls: failed to find certificate PEM data in certificate input, but did find a \
                                   private key; PEM inputs may have been switched"
            .to_owned(),
        _ => not_among("\"CERTIFICATE\" PEM block in certificate", &skipped),
    })?;
    let key = find(key, is_key).map_err(|skipped| match &skipped[..] {
        [] => "tls: failed to find any PEM data in key input".to_owned(),
        [only] if only == "CERTIFICATE" => {
            "tls: found a certificate rather than a key in the PEM for the private key".to_owned()
        }
        _ => not_among("PEM block with type ending in \"PRIVATE KEY\" in key", &skipped),
    })?;
    let certificate = certificate.parse_x509().map_err(|_| "x509: malformed certificate")?;
    parse_der(&key.contents).map_err(|_| "tls: failed to parse private key")?;

    // A key that we cannot load, such as a short RSA one, may still be of use to its owner.
    let key = PrivateKeyDer::try_from(key.contents).ok().and_then(|key| any_supported_type(&key).ok());
    let Some(public) = key.as_ref().and_then(|key| key.public_key()) else { return Ok(()) };
    let Ok((_, public)) = SubjectPublicKeyInfo::from_der(&public) else { return Ok(()) };
    let certified = certificate.public_key();
    if certified.algorithm.algorithm != public.algorithm.algorithm {
        Err("tls: private key type does not match public key type".to_owned())
    } else if certified.subject_public_key != public.subject_public_key {
        Err("tls: private key does not match public key".to_owned())
    } else {
        Ok(())
    }
}

fn is_key(label: &str) -> bool {
    label.ends_with("PRIVATE KEY")
}

/// The first block with a wanted label, or else the labels of all blocks.
fn find(pem: &[u8], is_wanted: impl Fn(&str) -> bool) -> Result<Pem, Vec<String>> {
    let mut skipped = Vec::new();
    for block in Pem::iter_from_buffer(pem).map_while(Result::ok) {
        if is_wanted(&block.label) {
            return Ok(block);
        }
        skipped.push(block.label);
    }
    Err(skipped)
}

fn not_among(wanted: &str, skipped: &[String]) -> String {
    let skipped = skipped.join(" ");
    format!("tls: failed to find {wanted} input after skipping PEM blocks of the following types: [{skipped}]")
}

#[cfg(test)]
mod tests {
    use rcgen::{KeyPair, generate_simple_self_signed};

    use super::*;

    #[test]
    fn a_certificate_matches_only_its_own_key() {
        let own = generate_simple_self_signed(["example.com".to_owned()]).unwrap();
        let (certificate, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        let check = |certificate: &str, key: &str| check(certificate.as_bytes(), key.as_bytes());
        assert_eq!(check(&certificate, &key), Ok(()));
        assert_eq!(check(&certificate.replace('\n', "\r\n"), &key.replace('\n', "\r\n")), Ok(()));
        assert!(check(&key, &certificate).unwrap_err().ends_with("PEM inputs may have been switched"));

        let other = KeyPair::generate().unwrap().serialize_pem();
        assert_eq!(check(&certificate, &other).unwrap_err(), "tls: private key does not match public key");
        let other = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_pem();
        assert_eq!(check(&certificate, &other).unwrap_err(), "tls: private key type does not match public key type");
    }
}
