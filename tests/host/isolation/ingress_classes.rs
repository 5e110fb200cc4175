//! Ingresses that are not the host's business, and the host's that are a tenant's.

use lodger_harness::eventually;
use serde_json::json;

use super::ingress::for_host;
use super::{assert_refused, create};
use crate::world::{Mode, World, in_both_modes, object};

#[test]
fn an_ingress_of_the_tenants_own_class_stays_in_the_tenant() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let (tenant, other) = (world.tenant("self-served"), world.tenant("host-served"));
    let of_class = |name: &str, host: &str| {
        let mut ingress = for_host(name, host);
        ingress["spec"]["ingressClassName"] = json!("mine");
        ingress
    };
    create(&tenant, &of_class("early", "self-served.test")).ok();
    let status = |name: &str| json!({"status": {"loadBalancer": {"ingress": [{"hostname": name}]}}}).to_string();
    let shown = |name: &str| tenant.kubectl(&format!("get ingress {name} -o jsonpath={{..hostname}}")).run();
    tenant.on_copy(&tenant.copy_of("ingresses", "early"), "patch {} --subresource status -p").arg(status("host")).run();
    eventually("the host's address shows", || shown("early") == "host");

    let class =
        object("networking.k8s.io/v1", "IngressClass", "mine", json!({"spec": {"controller": "test.local/mine"}}));
    tenant.apply(&[class]).run();
    eventually("it leaves the host, with its address", || {
        tenant.on_host("ingresses").is_empty() && shown("early").is_empty()
    });
    create(&other, &for_host("web", "self-served.test")).ok();
    let mut any = of_class("any", "");
    any["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/configuration-snippet": "deny all;"});
    create(&tenant, &any).ok();
    create(&tenant, &of_class("taken", "self-served.test")).ok();
    tenant.kubectl("patch ingress early --subresource status -p").arg(status("own")).run();

    // Removing the tenant's controller publishes nothing.
    tenant.kubectl("delete ingressclass mine").run();
    create(&tenant, &for_host("public", "public.self-served.test")).ok();
    assert_eq!((tenant.copied("ingresses"), shown("early")), (vec!["public".to_owned()], "own".to_owned()));
}

in_both_modes!(a_solver_does_not_take_the_name_of_the_tenant_that_it_works_for);
fn a_solver_does_not_take_the_name_of_the_tenant_that_it_works_for(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let (tenant, name) = (world.tenant("challenged"), mode.mark("challenged"));
    let on_host = format!("/apis/networking.k8s.io/v1/namespaces/{}/ingresses", tenant.home());
    let mut solver = for_host(&format!("solver-{name}"), &format!("{name}.test"));
    solver["metadata"]["labels"] = json!({"acme.cert-manager.io/http01-solver": "true"});
    for ingress in [solver, for_host(&name, &format!("operators.{name}.test"))] {
        world.host.admin().client().post(&on_host, &ingress).ok();
    }
    let rehearsal = "/apis/networking.k8s.io/v1/namespaces/default/ingresses?dryRun=All";
    let refusal = eventually("Lodger has seen both", || {
        Some(tenant.api.client().post(rehearsal, &for_host("web", &format!("operators.{name}.test"))))
            .filter(|reply| !reply.is_success())
    });
    assert_refused(refusal, "is taken");
    create(&tenant, &for_host("web", &format!("{name}.test"))).ok();
}
