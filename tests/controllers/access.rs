//! The controllers that hand out credentials and rights.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lodger_harness::{Credential, eventually};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::stage::{Stage, on_both};

const REQUESTS: &str = "certificates.k8s.io/v1/certificatesigningrequests";

fn decoded(text: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text.as_str().expect("text")).expect("base64")).expect("UTF-8")
}

/// The name and groups that a credential opens the cluster with.
fn identity(stage: &Stage, credential: Credential) -> Option<Value> {
    let review =
        stage.admin.with(credential).client().post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}));
    let user = (review.code != 401).then(|| review.ok()["status"]["userInfo"].clone())?;
    Some(json!([user["username"], user["groups"]]))
}

#[test]
fn a_token_secret_is_filled_in_and_lasts_as_long_as_its_account() {
    on_both(|stage| {
        let (accounts, secrets) = (stage.here("v1/serviceaccounts"), stage.here("v1/secrets"));
        let account = accounts.create("robot", json!({"secrets": [{"name": "first"}, {"name": "second"}]}));
        for (name, account) in [("first", "robot"), ("second", "robot"), ("stray", "nobody")] {
            let annotations = json!({"kubernetes.io/service-account.name": account});
            secrets.create(
                name,
                json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": annotations}}),
            );
        }
        let secret = secrets.await_that("first", |secret| secret["data"]["token"].is_string());
        assert_eq!(secret["metadata"]["annotations"]["kubernetes.io/service-account.uid"], account["metadata"]["uid"]);
        let [bundle, namespace, token] = ["ca.crt", "namespace", "token"].map(|name| decoded(&secret["data"][name]));
        assert_eq!(bundle, stage.admin.authority());
        let user = eventually("the token works", || identity(stage, Credential::Token(token.clone())));
        secrets.delete("first");
        eventually("the token is revoked", || identity(stage, Credential::Token(token.clone())).is_none());
        accounts.await_that("robot", |account| account["secrets"] == json!([{"name": "second"}]));
        accounts.delete("robot");
        ["second", "stray"].into_iter().for_each(|name| secrets.await_gone(name));
        (namespace, user)
    });
}

/// Asks for a client certificate and approves the request. Returns the key.
fn apply_for_certificate(stage: &Stage, usages: Value) -> String {
    let (key, mut params) = (KeyPair::generate().expect("a key"), CertificateParams::default());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, "alice");
    params.distinguished_name.push(DnType::OrganizationName, "developers");
    let request = BASE64_STANDARD.encode(params.serialize_request(&key).and_then(|own| own.pem()).expect("a request"));
    let spec = json!({"signerName": "kubernetes.io/kube-apiserver-client", "request": request, "usages": usages, "expirationSeconds": 86400});
    stage.cluster_wide(REQUESTS).create(&stage.namespace, json!({"spec": spec}));
    let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
    stage.cluster_wide(REQUESTS).patch(&format!("{}/approval", stage.namespace), approval);
    key.serialize_pem()
}

#[test]
fn an_approved_request_gets_a_certificate_that_opens_the_cluster() {
    on_both(|stage| {
        let key = apply_for_certificate(stage, json!(["client auth", "digital signature"]));
        let signed =
            stage.cluster_wide(REQUESTS).await_that(&stage.namespace, |own| own["status"]["certificate"].is_string());
        let certificate = decoded(&signed["status"]["certificate"]);
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).expect("PEM");
        let validity = pem.parse_x509().expect("a certificate").validity().clone();
        assert_eq!((validity.not_after.timestamp() - validity.not_before.timestamp()) / 3600, 24);
        let user = identity(stage, Credential::Certificate { certificate, key });
        assert_eq!(user, Some(json!(["alice", ["developers", "system:authenticated"]])));
    });
}

#[test]
fn a_request_for_other_uses_fails() {
    on_both(|stage| {
        apply_for_certificate(stage, json!(["client auth", "server auth"]));
        let failed =
            stage.cluster_wide(REQUESTS).await_that(&stage.namespace, |own| own["status"]["conditions"][1].is_object());
        let condition = &failed["status"]["conditions"][1];
        json!([condition["type"], condition["reason"], condition["message"], failed["status"]["certificate"]])
    });
}

#[test]
fn rules_reach_the_default_roles_and_leave_them() {
    on_both(|stage| {
        let roles = stage.cluster_wide("rbac.authorization.k8s.io/v1/clusterroles");
        let rule = json!({"apiGroups": [stage.namespace], "resources": ["widgets"], "verbs": ["get"]});
        let has_rule = |role: &Value| role["rules"].as_array().is_some_and(|rules| rules.contains(&rule));
        let labels = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
        roles.create(&stage.namespace, json!({"metadata": {"labels": labels}, "rules": [rule]}));
        let rules = ["view", "edit", "admin"].map(|name| roles.await_that(name, has_rule)["rules"].clone());
        roles.delete(&stage.namespace);
        roles.await_that("admin", |role| !has_rule(role));
        rules
    });
}
