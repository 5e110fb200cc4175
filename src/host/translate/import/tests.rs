//! The shipped declarations, on objects as tenants write them.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::*;

const ACME: Tenant = Tenant { name: "acme", uid: Uuid::from_u128(1) };
const VAULT: &str = "https://vault.test:8200";

fn settings() -> HostSettings {
    let allow = json!({
        "clusterIssuers": ["public", "ca-{tenant}"], "acmeServers": ["https://acme.test/directory"],
        "vaultServers": [VAULT], "vaultAudiences": ["vault"], "gateways": ["edge/public"],
    });
    let account = json!({"tenant": "acme", "namespace": "shop", "name": "app", "hostName": "acme-vault"});
    let imports = json!({"shipped": ["cert-manager", "gateway-api", "vault-secrets-operator"], "allow": allow});
    HostSettings::deserialize(json!({"imports": imports, "serviceAccounts": [account]})).unwrap()
}

fn translate_under(schema: &Value, kind: &str, object: &Value) -> Result<Value, String> {
    let settings = settings();
    let isolation = Isolation::deserialize(json!({"ingressHosts": ["*.acme.test"]})).unwrap();
    let declaration = settings.imports.all().iter().find(|declaration| declaration.api.kind == kind).unwrap();
    let translator = SpecTranslator { tenant: ACME, namespace: "shop", settings: &settings, isolation: &isolation };
    let mut report = Report::default();
    let spec = translator.spec(declaration, schema, object, &mut report);
    if report.errors.is_empty() { Ok(spec) } else { Err(report.errors.iter().map(ToString::to_string).collect()) }
}

fn translate(kind: &str, spec: &Value) -> Result<Value, String> {
    translate_under(&Value::Null, kind, &json!({"spec": spec}))
}

fn with(mut spec: Value, more: Value) -> Value {
    json_patch::merge(&mut spec, &more);
    spec
}

fn copy(name: &str) -> Value {
    json!(ACME.object("shop", name, ""))
}

fn certificate(more: Value) -> (&'static str, Value) {
    ("Certificate", with(json!({"secretName": "tls", "issuerRef": {"name": "own"}}), more))
}

fn public(more: Value) -> (&'static str, Value) {
    certificate(with(json!({"issuerRef": {"name": "public", "kind": "ClusterIssuer"}}), more))
}

fn auth(more: Value) -> (&'static str, Value) {
    let spec = json!({"vaultConnectionRef": "vault", "method": "kubernetes", "kubernetes": {"serviceAccount": "app", "audiences": ["vault"]}});
    ("VaultAuth", with(spec, more))
}

fn secret(more: Value) -> (&'static str, Value) {
    ("VaultStaticSecret", with(json!({"vaultAuthRef": "app", "destination": {"name": "db", "create": true}}), more))
}

fn route(more: Value) -> (&'static str, Value) {
    let parents = json!([{"namespace": "edge", "name": "public"}]);
    ("HTTPRoute", with(json!({"hostnames": ["shop.acme.test"], "parentRefs": parents}), more))
}

#[test]
fn names_become_the_hosts_and_the_rest_passes() {
    let made = |name| json!(ACME.object("shop", name, "made"));
    assert_ne!(made("tls"), copy("tls"));
    let local = json!(["localhost", "web.shop.svc", "*.shop.svc.cluster.local", "shop.acme.test"]);
    let acme = |more| {
        let acme = json!({"server": "https://acme.test/directory", "privateKeySecretRef": {"name": "key"}});
        ("Issuer", json!({"acme": with(acme, more)}))
    };
    let templates = json!({"templates": {"a.b": {"text": "{{ .Secrets }}"}}});
    for ((kind, spec), changes) in [
        (
            certificate(json!({"dnsNames": local, "isCA": true, "secretTemplate": {"labels": {"a": "b"}}})),
            json!({"secretName": made("tls"), "issuerRef": {"name": copy("own")}, "secretTemplate": {"labels": null}}),
        ),
        (public(json!({"issuerRef": {"name": "ca-acme"}})), json!({"secretName": made("tls")})),
        (("Issuer", json!({"selfSigned": {}})), json!({})),
        (("Issuer", json!({"ca": {"secretName": "root"}})), json!({"ca": {"secretName": copy("root")}})),
        (acme(json!({})), json!({"acme": {"privateKeySecretRef": {"name": made("key")}}})),
        (
            acme(json!({"disableAccountKeyGeneration": true})),
            json!({"acme": {"privateKeySecretRef": {"name": copy("key")}}}),
        ),
        (("VaultConnection", json!({"address": VAULT, "skipTLSVerify": false})), json!({})),
        (auth(json!({})), json!({"vaultConnectionRef": copy("vault"), "kubernetes": {"serviceAccount": "acme-vault"}})),
        (
            secret(json!({"destination": {"transformation": templates}})),
            json!({"vaultAuthRef": copy("app"), "destination": {"name": made("db")}}),
        ),
        (
            route(json!({"rules": [{"backendRefs": [{"name": "web", "port": 80}]}]})),
            json!({"rules": [{"backendRefs": [{"name": copy("web"), "port": 80}]}]}),
        ),
    ] {
        assert_eq!(translate(kind, &spec), Ok(with(spec, changes)));
    }
}

#[test]
fn what_could_reach_beyond_the_tenant_is_refused() {
    let issuer = |spec| ("Issuer", spec);
    let solver = |solver| issuer(json!({"acme": {"server": "https://acme.test/directory", "solvers": [solver]}}));
    let backend = |backend| route(json!({"rules": [{"backendRefs": [{"name": "web"}, backend]}]}));
    let many: Vec<_> = (0..501).map(|number| format!("n{number}.acme.test")).collect();
    for ((kind, spec), expected) in [
        (certificate(json!({"issuerRef": {"kind": "AWSPCAIssuer"}})), "spec.issuerRef.kind: Forbidden"),
        (certificate(json!({"issuerRef": {"group": "other.test"}})), "spec.issuerRef.group: Forbidden"),
        (certificate(json!({"dnsNames": ["bank.test"]})), "bank.test is not among the tenant's host names"),
        (certificate(json!({"dnsNames": ["*.acme.test"]})), "isolation.ingressWildcards"),
        (certificate(json!({"dnsNames": many})), "at most 500"),
        (certificate(json!({"secretName": "kube-system/root"})), "is not the name of an object"),
        (certificate(json!({"privateKey": {"size": {"from": "root"}}})), "a value of this shape"),
        (certificate(json!({"privateKey": "root"})), "a value of this shape"),
        (certificate(json!({"issuerRef.name": "root"})), "does not allow this field"),
        (public(json!({"issuerRef": {"name": "ca-other"}})), "allowed clusterIssuers: [public, ca-acme]"),
        (public(json!({"dnsNames": ["kubernetes.default.svc"]})), "a name within a cluster"),
        (public(json!({"commonName": "admin"})), "a name within a cluster"),
        (public(json!({"isCA": true})), "spec.isCA: Forbidden"),
        (public(json!({"subject": {"organizations": ["system:masters"]}})), "spec.subject: Forbidden"),
        (issuer(json!({"acme": {"server": "https://acme.test/directory/.."}})), "allowed acmeServers"),
        (issuer(json!({"vault": {"server": format!("{VAULT}@other.test")}})), "allowed vaultServers"),
        (solver(json!({"dns01": {"route53": {}}})), "solvers[0].dns01.route53: Forbidden"),
        (solver(json!({"http01": {"ingress": {"name": "anothers"}}})), "http01.ingress.name: Forbidden"),
        (("VaultConnection", json!({"address": VAULT, "caCertPath": "/token"})), "spec.caCertPath: Forbidden"),
        (("VaultAuth", Value::Null), "spec.vaultConnectionRef: Required"),
        (auth(json!({"kubernetes": {"serviceAccount": "acme-vault"}})), "is not mapped"),
        (auth(json!({"kubernetes": {"serviceAccount": null}})), "spec.kubernetes.serviceAccount: Required"),
        (auth(json!({"kubernetes": {"audiences": ["https://kubernetes.default.svc"]}})), "allowed vaultAudiences"),
        (auth(json!({"kubernetes": {"audiences": null}})), "spec.kubernetes.audiences: Required"),
        (solver(json!({"http01": {"ingress": {}}})), "ingress.ingressClassName: Required"),
        (solver(json!({"http01": {"ingress": {"ingressClassName": "nginx"}}})), "allowed acmeIngressClasses"),
        (auth(json!({"kubernetes": null})), "spec.kubernetes: Required"),
        (auth(json!({"method": "jwt", "jwt": {"role": "a"}})), "spec.jwt.serviceAccount: Required"),
        (auth(json!({"method": "aws"})), "spec.method: Forbidden"),
        (secret(json!({"vaultAuthRef": ""})), "spec.vaultAuthRef: Required"),
        (secret(json!({"vaultAuthRef": "operator/default"})), "is not the name of an object"),
        (secret(json!({"destination": {"type": "kubernetes.io/service-account-token"}})), "type: Forbidden"),
        (route(json!({"hostnames": []})), "spec.hostnames: Required"),
        (route(json!({"hostnames": ["web.shop.svc"]})), "is not among the tenant's host names"),
        (route(json!({"parentRefs": [{"namespace": "inner", "name": "public"}]})), "allowed gateways"),
        (backend(json!({"name": "db", "namespace": "platform"})), "backendRefs[1].namespace: Forbidden"),
        (backend(json!({"name": "db", "kind": "Backend"})), "backendRefs[1].kind: Forbidden"),
    ] {
        let error = translate(kind, &spec).unwrap_err();
        assert!(error.contains(expected), "{spec}: {error}");
    }
}

#[test]
fn a_field_that_the_host_has_gained_passes_only_at_its_default() {
    let schema = json!({"properties": {"spec": {"properties": {"mode": {"default": "plain"}}}}});
    let of = |object| translate_under(&schema, "Issuer", &object);
    assert_eq!(of(json!({"spec": {"mode": "plain"}, "status": {"a": 1}})), Ok(json!({"mode": "plain"})));
    assert!(of(json!({"spec": {"mode": "ambient"}})).unwrap_err().contains("spec.mode: Forbidden"));
    assert!(of(json!({"data": {"a": "b"}})).unwrap_err().contains("data: Forbidden"));
}
