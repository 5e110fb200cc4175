//! A webhook that needs its own tenant's API to answer.

use serde_json::json;

use crate::server::{Server, Setup};
use crate::side::{LODGER, REGISTRATION, rule};

#[test]
fn a_webhook_can_read_and_write_in_a_tenant_that_has_one_seat() {
    const SECRETS: &str = "/api/v1/namespaces/default/secrets";
    let tenant = LODGER.tenant_with("one-seat", json!({"limits": {"requests": 1}}));
    let (client, own) = (tenant.client(), tenant.client());
    let server = Server::start(Setup::default(), move |seen| {
        let codes = [own.get(SECRETS).code, own.post(SECRETS, &json!({"metadata": {"generateName": "s"}})).code];
        seen.reply(json!({"allowed": codes == [200, 201]}))
    });
    let webhook = json!({
        "name": "back.hooks.test", "clientConfig": server.at("/"), "sideEffects": "None", "timeoutSeconds": 30,
        "admissionReviewVersions": ["v1"], "rules": [rule("CREATE", "", "v1", "podtemplates")],
    });
    let configuration = json!({"metadata": {"name": "back"}, "webhooks": [webhook]});
    client.post(&format!("{REGISTRATION}/validatingwebhookconfigurations"), &configuration).ok();
    let template =
        json!({"metadata": {"generateName": "t"}, "template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}});
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| client.post("/api/v1/namespaces/default/podtemplates", &template).ok());
        }
    });
    assert_eq!(client.get(SECRETS).ok()["items"].as_array().unwrap().len(), 4);
}
