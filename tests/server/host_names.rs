//! Tenants with host names of their own, and what those make possible.

use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use lodger_harness::{Cluster, Credential, Kubeconfig, Level, Lodger, Request, Run};
use serde_json::{Value, json};

use crate::{BINARY, SECRETS, SHARED, TENANTS, WITH_DOMAIN, assert_contains, refused, who};

const CONFIGURATION: &str = "/.well-known/openid-configuration";
const KEYS: &str = "/openid/v1/jwks";

fn open_to_all(admin: &Kubeconfig, role: &str) {
    admin.kubectl(&format!("create clusterrolebinding open --clusterrole {role} --group system:unauthenticated")).run();
}

#[test]
fn kubeconfigs_name_the_public_address_and_the_certificate_is_good_for_it() {
    let server_in = |lodger: &Lodger, command| Kubeconfig::parse(&lodger.cli(command).run()).server().to_owned();
    let port = WITH_DOMAIN.address().port();
    assert_eq!(server_in(&WITH_DOMAIN, "tenant kubeconfig default"), format!("https://default.k8s.test:{port}"));
    assert_eq!(server_in(&WITH_DOMAIN, "account kubeconfig a"), format!("https://k8s.test:{port}"));
    WITH_DOMAIN.kubeconfig("tenant kubeconfig default").kubectl("get namespaces").run();

    let behind = Lodger::start(BINARY, &["--external-url", "https://lodger.test/"]);
    assert_eq!(server_in(&behind, "tenant kubeconfig default"), "https://lodger.test");
    assert!(who(&behind.kubeconfig("tenant kubeconfig default")).is_ok());
    for (flags, cause) in [
        ("--domain '*.k8s.test'", "no `*`"),
        ("--domain default.svc", "names a tenant"),
        ("--external-url http://lodger.test", "https://"),
    ] {
        refused(Run::new(BINARY, &format!("serve --listen 127.0.0.1:0 {flags}")), &[cause]);
    }
}

#[test]
fn anonymous_requests_are_answered_as_kube_apiserver_answers_them() {
    let admin = WITH_DOMAIN.tenant("anonymous");
    let stranger = admin.with(Credential::Anonymous);
    let paths = ["/version", "/readyz", "/", "/api", SECRETS, CONFIGURATION, KEYS];
    let answers = |admin: &Kubeconfig| {
        // kube-apiserver closes an HTTP/2 connection after an anonymous request.
        let client = admin.with(Credential::Anonymous).http1_client();
        let garbled = client.send(Request::get("/version").header("authorization", "Bearer a"));
        let replies = paths.map(|path| client.get(path)).into_iter().chain([garbled]);
        replies
            .map(|reply| (reply.code, (!reply.is_success()).then(|| reply.json()["message"].take())))
            .collect::<Vec<_>>()
    };
    let own = answers(&admin);
    assert_eq!(own.iter().map(|(code, _)| *code).collect::<Vec<_>>(), [200, 200, 403, 403, 403, 403, 403, 401]);
    if let Some(real) = Cluster::shared(Level::Api) {
        assert_eq!(own, answers(real.admin()));
        let shapes = |admin: &Kubeconfig| {
            let [configuration, keys] = [CONFIGURATION, KEYS].map(|path| admin.client().get(path));
            let fields: Vec<_> = configuration.ok().as_object().unwrap().keys().cloned().collect();
            (fields, keys.header("content-type").map(String::from), keys.ok()["keys"][0]["use"].take())
        };
        assert_eq!(shapes(&admin), shapes(real.admin()));
    }
    open_to_all(&admin, "cluster-admin");
    assert_eq!(who(&stranger), Ok(json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]})));
    let behind_a_proxy = WITH_DOMAIN.admin().with(Credential::Anonymous).http1_client();
    for (host, code) in
        [("anonymous.k8s.test", 200), ("default.k8s.test", 401), ("nobody.k8s.test", 401), ("k8s.test", 401)]
    {
        assert_eq!(behind_a_proxy.send(Request::get(SECRETS).header("host", host)).code, code, "{host}");
    }
}

#[test]
fn strangers_do_not_use_up_a_tenants_connections() {
    let admin = WITH_DOMAIN.tenant_with("besieged", json!({"limits": {"connections": 2}}));
    let strangers = [(); 4].map(|()| admin.with(Credential::Anonymous).client());
    for client in &strangers {
        let masked = client.send(Request::get("/version").header("impersonate-user", "jo"));
        assert_eq!([client.get("/version").code, client.get(SECRETS).code, masked.code], [200, 403, 403]);
    }
    admin.client().get(SECRETS).ok();
}

#[test]
fn anyone_can_verify_a_token_from_its_issuer_alone() {
    let admin = WITH_DOMAIN.tenant("issuer");
    open_to_all(&admin, "system:service-account-issuer-discovery");
    let (client, issuer) = (
        admin.with(Credential::Anonymous).client(),
        format!("https://issuer.k8s.test:{}", WITH_DOMAIN.address().port()),
    );
    let configuration = client.get(CONFIGURATION).ok();
    assert_eq!(
        [&configuration["issuer"], &configuration["jwks_uri"]],
        [&json!(issuer), &json!(format!("{issuer}{KEYS}"))]
    );
    let keys: JwkSet = serde_json::from_value(client.get(KEYS).ok()).unwrap();
    let token = admin.kubectl("create token default --audience vault").run();
    let key = keys.find(&jsonwebtoken::decode_header(token.trim()).unwrap().kid.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::ES256);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&["vault"]);
    let verified = jsonwebtoken::decode::<Value>(token.trim(), &DecodingKey::from_jwk(key).unwrap(), &validation);
    assert_eq!(verified.unwrap().claims["sub"], "system:serviceaccount:default:default");
}

#[test]
fn oidc_that_cannot_work_is_refused() {
    for (lodger, oidc, cause) in [
        (&SHARED, json!({"issuer": "https://localhost", "audiences": ["a"]}), "--domain"),
        (&WITH_DOMAIN, json!({"issuer": "http://localhost", "audiences": ["a"]}), "spec.oidc.issuer"),
        (&WITH_DOMAIN, json!({"issuer": "https://localhost", "audiences": ["a"]}), "oidcProviders"),
        (&WITH_DOMAIN, json!({"issuer": "https://localhost"}), "spec.oidc.audiences"),
        (
            &WITH_DOMAIN,
            json!({"issuer": "https://localhost", "audiences": ["a"], "certificateAuthority": "LS0t"}),
            "PEM",
        ),
    ] {
        let reply = lodger.admin().client().patch(&format!("{TENANTS}/default"), &json!({"spec": {"oidc": oidc}}));
        assert_contains(&reply.text(), &["Failure", cause]);
    }
}
