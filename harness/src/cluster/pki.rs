//! A cluster's certificates and keys.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::NODE_IP;
use crate::kubeconfig::{Credential, Kubeconfig};
use crate::scratch::Scratch;

/// The paths of PEM files.
pub(crate) struct Pki {
    pub authority: String,
    pub authority_key: String,
    pub server: Pair,
    pub administrator: Pair,
    pub token_key: String,
}

pub(crate) struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new(scratch: &Scratch) -> Self {
        let new_key = || KeyPair::generate().expect("a P-256 key");
        let subject = |name: &str, hosts: &[&str]| {
            let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
            let mut params = CertificateParams::new(hosts).expect("valid host names");
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let mut authority = subject("test cluster CA", &[]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("a CA certificate");
        let issue = |name: &str, params: CertificateParams| {
            let key = new_key();
            let certificate = params.signed_by(&key, &authority).expect("a certificate");
            Pair {
                certificate: scratch.write(&format!("pki/{name}.crt"), certificate.pem()),
                key: scratch.write(&format!("pki/{name}.key"), key.serialize_pem()),
            }
        };
        let mut administrator = subject("admin", &[]);
        administrator.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let hosts = ["127.0.0.1", "localhost", NODE_IP, "10.96.0.1", "kubernetes.default.svc"];
        let token_key = new_key();
        Self {
            authority: scratch.write("pki/ca.crt", authority.pem()),
            authority_key: scratch.write("pki/ca.key", authority.key().serialize_pem()),
            server: issue("server", subject("kube-apiserver", &hosts)),
            administrator: issue("admin", administrator),
            // With both halves in it, the one file serves for signing and for verifying.
            token_key: scratch.write("pki/tokens.key", token_key.serialize_pem() + &token_key.public_key_pem()),
        }
    }

    pub fn administrator(&self, server: &str) -> Kubeconfig {
        let read = |path| std::fs::read_to_string(path).expect("a file just written");
        let (certificate, key) = (read(&self.administrator.certificate), read(&self.administrator.key));
        Kubeconfig::new(server, &read(&self.authority), Credential::Certificate { certificate, key })
    }
}
