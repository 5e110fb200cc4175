//! Annotations for the host's controllers go down or are refused.

use lodger_harness::eventually;
use serde_json::{Value, json};

use super::ingress::for_host;
use super::{DEFAULT, assert_refused, configured, create, idle, set};
use crate::storage::await_event;
use crate::world::{Mode, World, reconfigure, service};

const MIDDLEWARES: &str = "traefik.ingress.kubernetes.io/router.middlewares";
const GROUPS: &str = "service.beta.kubernetes.io/aws-load-balancer-security-groups";
const INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";

fn annotated(mut object: Value, key: &str) -> Value {
    object["metadata"]["annotations"] = json!({key: "true"});
    object
}

fn balancer(name: &str) -> Value {
    service(name, "web", json!({"type": "LoadBalancer"}))
}

#[test]
fn an_annotation_for_a_controller_is_never_left_off_in_silence() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let (tenant, ingress) = (world.tenant("narrowing"), || for_host("web", "narrowing.test"));
    for key in [MIDDLEWARES, "haproxy.org/allow-list", "konghq.com/plugins", "kubernetes.io/ingress.allow-http"] {
        assert_refused(create(&tenant, &annotated(ingress(), key)), "isolation.annotations");
    }
    assert_refused(create(&tenant, &annotated(balancer("db"), GROUPS)), "isolation.annotations");
    assert_refused(create(&tenant, &annotated(idle("web"), "k8s.v1.cni.cncf.io/networks")), "isolation.annotations");
    create(&tenant, &annotated(service("inner", "web", json!({})), GROUPS)).ok();
    let (client, inner) = (tenant.api.client(), format!("{DEFAULT}/services/inner"));
    assert_refused(client.patch(&inner, &json!({"spec": {"type": "LoadBalancer"}})), "isolation.annotations");
    create(&tenant, &annotated(balancer("db"), INTERNAL)).ok();
    assert_eq!(tenant.copy_of("services", "db")["metadata"]["annotations"][INTERNAL], "true");
    assert_refused(client.patch(&format!("{DEFAULT}/services/db/status"), &annotated(json!({}), GROUPS)), GROUPS);
    create(&tenant, &annotated(ingress(), "example.test/note")).ok();
    assert!(tenant.copy_of("ingresses", "web")["metadata"]["annotations"].get("example.test/note").is_none());

    // When the operator takes a key back, nothing opens.
    set(&tenant, json!({"annotations": [MIDDLEWARES, GROUPS]}));
    tenant.kubectl(&format!("annotate ingress web {MIDDLEWARES}=office")).run();
    tenant.kubectl(&format!("annotate service db {GROUPS}=office")).run();
    assert_eq!(tenant.copy_of("ingresses", "web")["metadata"]["annotations"][MIDDLEWARES], "office");
    set(&tenant, json!({"annotations": []}));
    await_event(&tenant, "Withdrawn", MIDDLEWARES);
    await_event(&tenant, "AnnotationsWithheld", GROUPS);
    assert!(tenant.on_host("ingresses").is_empty());
    assert_eq!(tenant.copy_of("services", "db")["metadata"]["annotations"][GROUPS], "office");
    let more = json!({"spec": {"ports": [{"port": 5432}]}});
    assert_refused(client.patch(&format!("{DEFAULT}/services/db"), &more), "isolation.annotations");
    tenant.kubectl("delete ingress web").run();
    world.lodger.cli("tenant clone narrowing narrowing-clone").run();
    assert_eq!(world.existing("narrowing-clone").copy_of("services", "db")["spec"]["type"], "ClusterIP");
    tenant.kubectl(&format!("annotate service db {GROUPS}-")).run();
    assert!(tenant.copy_of("services", "db")["metadata"]["annotations"].get(GROUPS).is_none());
}

#[test]
fn what_was_stored_before_its_annotation_was_known_keeps_serving_and_is_told() {
    let Some(mut world) = configured("edging", Mode::Shared, &json!({}), json!({})) else { return };
    let (api, key) = (world.lodger.tenant("early"), "edge.test/allow");
    api.kubectl("create -f -").stdin(annotated(for_host("web", "early.test"), key).to_string()).run();
    reconfigure(&world.host_flags, &json!({"host": {"controllerAnnotations": ["edge.test/*"]}}));
    world.lodger.restart();

    let tenant = world.existing("early");
    await_event(&tenant, "AnnotationsWithheld", key);
    eventually("other changes go through", || tenant.kubectl("label ingress web seen=yes").try_run());
    assert_eq!(tenant.copied("ingresses"), ["web"]);
    assert!(
        tenant
            .kubectl(&format!("annotate --overwrite ingress web {key}=office"))
            .fails()
            .contains("isolation.annotations")
    );
}
