//! What a tenant writes into a status takes effect and stays, or is refused.

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::isolation::{assert_refused, create};
use crate::world::{Mode, Tenant, World, claim_spec, object, plain_pod, service, static_volume};

const DEFAULT: &str = "/api/v1/namespaces/default";

fn write_status(tenant: &Tenant, path: &str, status: Value) -> lodger_harness::Response {
    tenant.api.client().patch(&format!("{DEFAULT}/{path}/status"), &json!({"status": status}))
}

#[test]
fn a_pods_status_is_the_kubelets_but_for_what_it_leaves_to_others() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("forging");
    tenant.run(&[plain_pod("web")]);
    for (status, field) in [
        (json!({"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}), "status.podIP"),
        (json!({"phase": "Pending"}), "status.phase"),
        (json!({"conditions": null}), "status.conditions"),
        (json!({"startTime": "2020-01-01T00:00:00Z"}), "status.startTime"),
    ] {
        assert_refused(write_status(&tenant, "pods/web", status), field);
    }
    let mut pod = tenant.get("pods", "web");
    for condition in pod["status"]["conditions"].as_array_mut().unwrap().iter_mut().filter(|own| own["type"] == "Ready")
    {
        condition["status"] = json!("False");
    }
    (pod["status"]["message"], pod["metadata"]["resourceVersion"]) = (json!("under repair"), json!(null));
    let written = tenant.api.client().put(&format!("{DEFAULT}/pods/web/status"), &pod).ok();
    assert_eq!(written["status"], pod["status"]);
    // As in any cluster, the kubelet's next report replaces both, and it may come at any moment.
    tenant.await_ready("web");
    eventually("a message reaches the host", || {
        write_status(&tenant, "pods/web", json!({"message": "repaired"})).ok();
        tenant.copy_of("pods", "web")["status"]["message"] == "repaired"
    });
}

#[test]
fn a_final_phase_stops_the_pod_and_stays() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("failing");
    tenant.run(&[plain_pod("web")]);
    write_status(&tenant, "pods/web", json!({"phase": "Failed"})).ok();
    eventually("it has left the host", || tenant.on_host("pods").is_empty());
    let status = tenant.get("pods", "web")["status"].take();
    assert_eq!((&status["phase"], &status["containerStatuses"][0]["ready"]), (&json!("Failed"), &json!(false)));
    assert_refused(write_status(&tenant, "pods/web", json!({"phase": "Running"})), "cannot leave its phase");
}

#[test]
fn tokens_are_looked_after_again_when_a_pod_leaves_a_final_phase() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("relenting");
    // The phase can be taken back only for a few seconds, which a busy machine may miss.
    let mut names = (0..).map(|number| format!("web-{number}"));
    let name = eventually("a phase is taken back in time", || {
        let name = names.next()?;
        tenant.run(&[plain_pod(&name)]);
        let (metadata, host) = (tenant.copy_of("secrets", &name)["metadata"].take(), world.host.admin().client());
        let [namespace, secret] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap());
        write_status(&tenant, &format!("pods/{name}"), json!({"phase": "Failed"})).ok();
        host.delete(&format!("/api/v1/namespaces/{namespace}/secrets/{secret}")).ok();
        let is_missing = !tenant.copied("secrets").contains(&name);
        (write_status(&tenant, &format!("pods/{name}"), json!({"phase": "Running"})).is_success() && is_missing)
            .then_some(name)
    });
    tenant.copy_of("secrets", &name);
}

#[test]
fn a_load_balancers_address_is_the_tenants_until_the_host_gives_one() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("balancing");
    create(&tenant, &service("web", "web", json!({"type": "LoadBalancer"}))).ok();
    let [own, hosts] = ["own.test", "host.test"].map(|name| json!({"loadBalancer": {"ingress": [{"hostname": name}]}}));
    write_status(&tenant, "services/web", own.clone()).ok();
    let copy = tenant.copy_of("services", "web");
    for _ in 0..2 {
        tenant.on_copy(&copy, "patch {} -p").arg(r#"{"spec": {"publishNotReadyAddresses": true}}"#).run();
        eventually("it has been reconciled", || tenant.copy_of("services", "web")["spec"] == copy["spec"]);
    }
    assert_eq!(tenant.get("services", "web")["status"], own);

    let report = |status: &Value| {
        tenant.on_copy(&copy, "patch {} --subresource status -p").arg(json!({"status": status}).to_string()).run()
    };
    report(&hosts);
    eventually("the host's address shows", || tenant.get("services", "web")["status"] == hosts);
    assert_refused(write_status(&tenant, "services/web", own), "has given it its addresses");
    report(&json!({"loadBalancer": {"ingress": null}}));
    eventually("it goes again", || tenant.get("services", "web")["status"] == json!({"loadBalancer": {}}));
}

#[test]
fn a_claim_keeps_the_tenants_conditions_beside_the_hosts_status() {
    let Some(world) = World::shared(Mode::NamespaceEach) else { return };
    let tenant = world.tenant("conditional");
    crate::world::storage_class(world.host, "conditional");
    create(&tenant, &object("v1", "PersistentVolumeClaim", "db", json!({"spec": claim_spec("conditional")}))).ok();
    let (path, conditions) = ("persistentvolumeclaims/db", json!([{"type": "BackedUp", "status": "True"}]));
    assert_refused(write_status(&tenant, path, json!({"phase": "Bound"})), "comes from the shared host");
    write_status(&tenant, path, json!({"conditions": conditions})).ok();
    static_volume(world.host, "conditional", "conditional");
    eventually("it is bound", || tenant.get("persistentvolumeclaims", "db")["status"]["phase"] == "Bound");
    assert_eq!(tenant.get("persistentvolumeclaims", "db")["status"]["conditions"][0]["type"], "BackedUp");
}

#[test]
fn what_lodger_serves_or_marks_cannot_be_written_to_no_effect() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("rerouting");
    let (client, dns) = (tenant.api.client(), "/api/v1/namespaces/kube-system/services/kube-dns");
    assert_refused(client.patch(dns, &json!({"spec": {"selector": {"app": "coredns"}}})), "Lodger serves it");
    assert_refused(client.delete(dns), "dnsConfig");
    client.patch(dns, &json!({"metadata": {"labels": {"scraped": "no"}}})).ok();
    let forged = object("v1", "ConfigMap", "forged", json!({"metadata": {"labels": {"lodger.dev/from-host": "true"}}}));
    assert_refused(create(&tenant, &forged), "leave it out");
}
