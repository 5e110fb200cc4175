//! What the host refuses, the tenant is refused; what the host adds does no harm.

use lodger_harness::{BUSYBOX, Request, eventually};
use serde_json::{Value, json};

use crate::servers::{patched, webhook};
use crate::world::{Mode, World, in_both_modes, object, plain_pod, pod, service};

const PODS: &str = "/api/v1/namespaces/default/pods";

in_both_modes!(a_refusal_is_the_reply_in_the_tenants_names_and_leaves_nothing);
fn a_refusal_is_the_reply_in_the_tenants_names_and_leaves_nothing(mode: Mode) {
    let Some(world) = World::own(&mode.mark("strict"), mode, &json!({})) else { return };
    let tenant = world.tenant("refused");
    let home = tenant.home();
    let on_host = |arguments: &str| world.host.admin().kubectl(&format!("-n {home} {arguments}"));
    on_host("create quota none --hard=pods=0").run();
    eventually("the quota is counted", || on_host("get quota none -o json").json()["status"]["used"]["pods"] == "0");
    let client = tenant.api.client();
    for target in [PODS.to_owned(), format!("{PODS}?dryRun=All")] {
        let refusal = client.post(&target, &plain_pod("web")).json();
        assert_eq!((&refusal["code"], &refusal["details"]["name"]), (&json!(403), &json!("web")));
        assert!(
            refusal["message"].as_str().unwrap().starts_with(r#"pods "web" is forbidden: exceeded quota"#),
            "{refusal}"
        );
        assert_eq!(client.get(&format!("{PODS}/web")).code, 404);
        assert_eq!(tenant.copied("pods,configmaps,secrets"), [""; 0]);
    }
    tenant.kubectl("create deployment web --image=none").run();
    eventually("the ReplicaSet says why", || tenant.kubectl("describe replicasets").run().contains("FailedCreate"));
    assert!(tenant.kubectl("get replicasets -o json").run().contains("exceeded quota"));
    tenant.kubectl("delete deployment web").run();

    on_host("delete quota none").run();
    let refusing = webhook(world.host, &home, |request| {
        let [namespace, name] = ["namespace", "name"].map(|field| request[field].as_str().unwrap());
        json!({"allowed": false, "status": {"code": 403, "message": format!("{namespace}/{name} is unwelcome")}})
    });
    let says_so = |target: &str| {
        client.post(target, &plain_pod("web")).text().contains("denied the request: default/web is unwelcome")
    };
    eventually("the webhook refuses", || says_so(&format!("{PODS}?dryRun=All")));
    assert!(says_so(PODS));
    eventually("nothing is left", || tenant.on_host("pods,configmaps,secrets").is_empty());
    drop(refusing);

    on_host(&format!("label --overwrite namespace {home} pod-security.kubernetes.io/enforce=restricted")).run();
    eventually("Pod Security refuses", || {
        client.post(&format!("{PODS}?dryRun=All"), &plain_pod("web")).text().contains("restricted:latest")
    });
    let rehearsed =
        client.post("/api/v1/namespaces/default/services?dryRun=All", &service("web", "web", json!({}))).ok();
    assert!(rehearsed["spec"]["clusterIP"].is_string());
    assert!(tenant.on_host("services").is_empty());
}

in_both_modes!(what_could_reach_outside_the_tenant_is_refused_by_name);
fn what_could_reach_outside_the_tenant_is_refused_by_name(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let tenant = world.tenant("confined");
    let with_spec = |spec: Value| pod("web", spec, json!({}));
    let volume = |source: Value| with_spec(json!({"volumes": [object_with_name(source)]}));
    let mut claim = crate::world::claim_spec("any");
    claim["volumeName"] = json!("someone-elses");
    for (object, named) in [
        (volume(json!({"nfs": {"server": "nfs.test", "path": "/"}})), "spec.volumes[0].nfs"),
        (volume(json!({"hostPath": {"path": "/"}})), "hostPath volumes"),
        (with_spec(json!({"hostNetwork": true})), "hostNetwork=true"),
        (with_spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})), "spec.resourceClaims"),
        (with_spec(json!({"schedulerName": "mine"})), "spec.schedulerName"),
        (pod("web", json!({}), json!({"securityContext": {"privileged": true}})), "privileged"),
        (service("web", "web", json!({"externalIPs": ["192.0.2.1"]})), "spec.externalIPs"),
        (object("v1", "PersistentVolumeClaim", "data", json!({"spec": claim})), "spec.volumeName"),
    ] {
        let complaint = tenant.apply(&[object]).fails();
        assert!(complaint.contains(named), "{named}: {complaint}");
    }
    assert_eq!(tenant.copied("pods,services,pvc,secrets,configmaps"), [""; 0]);

    tenant.run(&[plain_pod("web")]);
    assert!(tenant.kubectl("debug web --image=none --profile=sysadmin").fails().contains("privileged"));
    let binding = json!({"metadata": {"name": "web"}, "target": {"name": "node-1"}});
    assert_eq!(tenant.api.client().post(&format!("{PODS}/web/binding"), &binding).code, 403);
    let climbing =
        tenant.api.client().send(Request::get(&format!("{PODS}/web:8080/proxy/%2e%2e/%2e%2e/%2e%2e/secrets")));
    assert_eq!(climbing.code, 400);
}

fn object_with_name(mut source: Value) -> Value {
    source["name"] = json!("volume");
    source
}

/// Sends every image to a mirror, and gives a new pod a sidecar, a pull policy, a toleration and a label.
fn meddle(request: &Value) -> Value {
    let image = request["object"]["spec"]["containers"][0]["image"].as_str().unwrap();
    let mirrored = image.replace("elsewhere.test/", "test.local/");
    let mut patch = vec![json!({"op": "add", "path": "/spec/containers/0/image", "value": mirrored})];
    if request["operation"] == "CREATE" {
        let sidecar =
            json!({"name": "sidecar", "image": BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"]});
        patch.extend([
            json!({"op": "add", "path": "/spec/containers/-", "value": sidecar}),
            json!({"op": "add", "path": "/spec/containers/0/imagePullPolicy", "value": "Never"}),
            json!({"op": "add", "path": "/spec/tolerations/-", "value": {"key": "added", "operator": "Exists"}}),
            json!({"op": "add", "path": "/metadata/labels/mesh", "value": "on"}),
        ]);
    }
    patched(&patch.into())
}

in_both_modes!(what_the_hosts_admission_adds_never_makes_an_update_fail);
fn what_the_hosts_admission_adds_never_makes_an_update_fail(mode: Mode) {
    let Some(world) = World::own(&mode.mark("meddling"), mode, &json!({})) else { return };
    let (host, tenant) = (world.host.admin(), world.tenant("meddled"));
    crate::isolation::set(&tenant, json!({"tolerableTaints": ["own"], "cachedImages": ["*"]}));
    let home = tenant.home();
    let _webhook = webhook(world.host, &home, meddle);
    let default_class = object(
        "scheduling.k8s.io/v1",
        "PriorityClass",
        "usual",
        json!({"value": 7, "globalDefault": true, "preemptionPolicy": "Never"}),
    );
    eventually("the host has a default class", || {
        host.kubectl("apply -f -").stdin(default_class.to_string()).try_run()
    });
    eventually("the webhook is in force", || {
        let rehearsal = host.kubectl(&format!("-n {home} run probe --image=none --dry-run=server -o json"));
        rehearsal.output().stdout.contains("sidecar")
    });

    tenant.run(&[pod("web", json!({}), json!({"image": "elsewhere.test/busybox:1"}))]);
    let tolerate = json!([{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "own", "operator": "Exists"}}]);
    tenant.kubectl("patch pod web --type json -p").arg(tolerate.to_string()).run();
    tenant
        .kubectl("patch pod web -p")
        .arg(r#"{"metadata": {"labels": {"new": "label"}}, "spec": {"activeDeadlineSeconds": 9999}}"#)
        .run();
    let copy = tenant.copy_of("pods", "web");
    assert_eq!((&copy["spec"]["priority"], &copy["spec"]["activeDeadlineSeconds"]), (&json!(7), &json!(9999)));
    assert!(["\"added\"", "\"own\"", "\"mesh\""].iter().all(|kept| copy.to_string().contains(kept)), "{copy}");
    assert_eq!(tenant.get("pods", "web")["status"]["containerStatuses"].as_array().unwrap().len(), 1);
    assert_eq!(tenant.api.client().get(&format!("{PODS}/web/log")).code, 200);
    assert_eq!(tenant.api.client().get(&format!("{PODS}/web/log?container=sidecar")).code, 400);

    // An edit by hand goes back to what the host's admission made of the tenant's image, the first and then the next.
    let image_after_an_edit = || {
        tenant.on_copy(&copy, "set image {} main=by-hand").run();
        eventually("the edit is undone", || {
            Some(tenant.copy_of("pods", "web")["spec"]["containers"][0]["image"].take())
                .filter(|image| image != "by-hand")
        })
    };
    assert_eq!(image_after_an_edit(), BUSYBOX);
    tenant.kubectl("set image pod/web main=elsewhere.test/busybox:9").run();
    assert_eq!(image_after_an_edit(), "test.local/busybox:9");
}
