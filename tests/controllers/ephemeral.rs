//! The claims of ephemeral volumes.

use serde_json::json;

use crate::kubelet::{PODS, web_pod};
use crate::stage::on_both;

#[test]
fn a_pod_gets_a_claim_that_goes_with_it_and_never_takes_anothers() {
    on_both(|stage| {
        let (pods, claims) = (stage.here(PODS), stage.here("v1/persistentvolumeclaims"));
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let template = json!({"metadata": {"labels": {"use": "scratch"}}, "spec": spec});
        claims.create("other-tmp", template.clone());
        for name in ["own", "other"] {
            pods.create(
                name,
                web_pod(json!({"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}]})),
            );
        }
        let claim = claims.await_that("own-tmp", |claim| claim["metadata"]["ownerReferences"][0]["name"] == "own");
        pods.delete("own");
        claims.await_gone("own-tmp");
        (claim["metadata"]["labels"].clone(), claim["spec"].clone(), stage.await_event("Pod", "FailedBinding"))
    });
}
