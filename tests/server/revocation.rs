//! Taking credentials back.

use base64::prelude::{BASE64_STANDARD, Engine};
use lodger_harness::{Connection, Credential, Kubeconfig, Protocol, Request, eventually};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{SECRETS, SHARED, named, refused, start, token_in, who};

const TOKEN_REQUEST: &str = "/api/v1/namespaces/default/serviceaccounts/default/token";

#[test]
fn a_users_credentials_end_for_good_and_take_their_watches_along() {
    let mut server = start();
    let admin = server.default_tenant();
    let issue = |flags: &str| server.kubeconfig(&format!("tenant kubeconfig default --group system:masters {flags}"));
    let [by_certificate, by_token, other] = ["--user jo", "--user jo --token", "--user al"].map(issue);
    let clients = [by_certificate.client(), by_token.client(), other.client()];
    let [mut one, mut two, mut others] = clients.each_ref().map(|client| client.stream(&format!("{SECRETS}?watch=1")));
    let disguised = Request::get(&format!("{SECRETS}?watch=1")).header("impersonate-user", "al");
    let mut three = clients[1].try_stream(disguised.header("impersonate-group", "system:masters")).unwrap();

    server.cli("tenant revoke default --user jo").run();
    let renewed = ["--user jo", "--user jo --token"].map(issue);
    admin.client().post(SECRETS, &named("later")).ok();
    assert_eq!((three.code, [one.line(), two.line(), three.line()]), (200, [None, None, None]));
    assert_eq!(others.event()["object"]["metadata"]["name"], "later");
    assert_eq!(clients.map(|client| client.get(SECRETS).code), [401, 401, 200]);
    let review = admin
        .client()
        .post("/apis/authentication.k8s.io/v1/tokenreviews", &json!({"spec": {"token": token_in(&by_token)}}));
    assert_ne!(review.ok()["status"]["authenticated"], true);

    server.restart();
    assert_eq!([&by_certificate, &by_token].map(who), [Err(401), Err(401)]);
    assert!(renewed.iter().chain([&other]).all(|kubeconfig| who(kubeconfig).is_ok()));

    let old_admin = server.admin();
    server.cli("account revoke --all").run();
    server.cli("tenant revoke default --user kubernetes-admin").run();
    assert_eq!([&old_admin, &admin].map(who), [Err(401), Err(401)]);
    assert!(who(&server.default_tenant()).is_ok());
    server.restart();
    assert!(who(&old_admin) == Err(401) && who(&server.admin()).is_ok());
    refused(server.cli("tenant revoke default"), &["--user"]);
    refused(server.cli("tenant revoke nobody --all"), &["not found"]);
}

#[test]
fn revoking_all_ends_service_account_tokens_too_and_refills_their_secrets() {
    let admin = SHARED.tenant("purged");
    let annotations = json!({"kubernetes.io/service-account.name": "default"});
    let secret =
        json!({"metadata": {"name": "a", "annotations": annotations}, "type": "kubernetes.io/service-account-token"});
    admin.client().post(SECRETS, &secret).ok();
    let working_token = |admin: &Kubeconfig| {
        eventually("the Secret has a token that works", || {
            let token =
                BASE64_STANDARD.decode(admin.client().get(&format!("{SECRETS}/a")).ok()["data"]["token"].as_str()?);
            Some(admin.with(Credential::Token(String::from_utf8(token.ok()?).ok()?))).filter(|own| who(own).is_ok())
        })
    };
    let first = working_token(&admin);
    SHARED.cli("tenant revoke purged --user system:serviceaccount:default:default").run();
    assert_eq!(who(&first), Err(401));
    let second = working_token(&admin);
    let mut watch = admin.client().stream("/api/v1/pods?watch=1");
    SHARED.cli("tenant revoke purged --all").run();
    assert_eq!(([&admin, &second].map(who), watch.line()), ([Err(401), Err(401)], None));
    working_token(&SHARED.kubeconfig("tenant kubeconfig purged"));
}

#[tokio::test]
async fn a_request_that_is_held_open_across_a_revocation_gets_no_token() {
    SHARED.tenant("patient");
    let admin = SHARED.kubeconfig("tenant kubeconfig patient --token");
    let (mut stream, token) = (Connection::tls(&admin, Protocol::Http1).await.unwrap(), token_in(&admin));
    let head = format!(
        "POST {TOKEN_REQUEST} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut go_on = [0; 25];
    stream.read_exact(&mut go_on).await.unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    SHARED.cli("tenant revoke patient --all").run();
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"HTTP/1.1 401");
}

#[test]
fn a_deleted_tenants_credentials_do_not_open_its_namesake() {
    let old = [SHARED.tenant("phoenix"), SHARED.kubeconfig("tenant kubeconfig phoenix --token")];
    assert!(old.iter().all(|kubeconfig| who(kubeconfig).is_ok()));
    SHARED.cli("tenant delete phoenix --wait").run();
    assert!(who(&SHARED.tenant("phoenix")).is_ok());
    assert_eq!(old.each_ref().map(who), [Err(401), Err(401)]);
}
