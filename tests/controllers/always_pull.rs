//! A Tenant's `alwaysPullImages`, which a default cluster has no counterpart of.

use serde_json::{Value, json};

use crate::stage::{on_tenant, pod};

#[test]
fn every_new_container_is_pulled_only_where_the_tenant_asks() {
    for (asked, policy) in [(true, "Always"), (false, "Never")] {
        let stage = on_tenant(json!({"alwaysPullImages": asked}));
        let container = |name| json!([{"name": name, "image": "app:1", "imagePullPolicy": "Never"}]);
        let mut web = pod(json!({"initContainers": container("init")}), json!({}));
        web["spec"]["containers"] = container("app");
        stage.here("v1/pods").create("web", web);
        let debugging = json!({"spec": {"ephemeralContainers": container("debug")}});
        let spec = &stage.here("v1/pods").patch("web/ephemeralcontainers", debugging)["spec"];
        let lists = ["initContainers", "containers", "ephemeralContainers"];
        assert_eq!(lists.map(|list| &spec[list][0]["imagePullPolicy"]), [&Value::from(policy); 3]);
    }
}
