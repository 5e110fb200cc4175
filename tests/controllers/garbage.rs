//! Garbage collection.

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::stage::{Stage, held, is_deleting, on_both, on_lodger};

const MAPS: &str = "v1/configmaps";
const ROLES: &str = "rbac.authorization.k8s.io/v1/clusterroles";

pub fn owned_by(owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
    };
    json!({"metadata": {"ownerReferences": owners.iter().map(reference).collect::<Value>()}})
}

fn owner_names(object: &Value) -> Vec<Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten().map(|own| own["name"].clone()).collect()
}

fn policy(name: &str) -> Value {
    json!({"propagationPolicy": name})
}

#[test]
fn dependents_go_with_their_last_owner() {
    on_both(|stage| {
        let (maps, secrets) = (stage.here(MAPS), stage.here("v1/secrets"));
        let (first, second) =
            (maps.create("first", json!({})), stage.cluster_wide(ROLES).create(&stage.namespace, json!({})));
        let child = secrets.create("child", owned_by(&[&first]));
        maps.create("grandchild", owned_by(&[&child]));
        maps.create("shared", owned_by(&[&first, &second]));
        maps.delete("first");
        maps.await_gone("grandchild");
        assert_eq!(secrets.get("child"), None);
        let shared = maps.await_that("shared", |shared| owner_names(shared).len() == 1);
        stage.cluster_wide(ROLES).delete(&stage.namespace);
        maps.await_gone("shared");
        owner_names(&shared)
    });
}

#[test]
fn a_foreground_deletion_waits_all_the_way_down_but_only_for_what_blocks() {
    on_both(|stage| {
        let maps = stage.here(MAPS);
        let top = maps.create("top", json!({}));
        let middle = maps.create("middle", owned_by(&[&top]));
        maps.create("bottom", held(owned_by(&[&middle])));
        let mut aside = held(owned_by(&[&top]));
        aside["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = false.into();
        maps.create("aside", aside);
        maps.delete_with("top", policy("Foreground"));
        let waiting = ["bottom", "aside", "middle", "top"].map(|name| maps.await_that(name, is_deleting));
        maps.release("bottom");
        maps.await_gone("top");
        assert!(maps.get("middle").is_none() && maps.get("aside").is_some());
        waiting.map(|object| object["metadata"]["finalizers"].clone())
    });
}

#[test]
fn orphans_stay_without_the_reference() {
    on_both(|stage| {
        let maps = stage.here(MAPS);
        let (owner, other) = (maps.create("owner", json!({})), maps.create("other", json!({})));
        maps.create("only", owned_by(&[&owner]));
        maps.create("shared", owned_by(&[&owner, &other]));
        maps.delete_with("owner", policy("Orphan"));
        maps.await_gone("owner");
        let left = ["only", "shared"].map(|name| maps.get(name).as_ref().map(owner_names));
        assert_eq!(left, [Some(vec![]), Some(vec![json!("other")])]);
    });
}

#[test]
fn a_cycle_is_deleted_in_the_foreground() {
    on_both(|stage| {
        let maps = stage.here(MAPS);
        let a = maps.create("a", json!({}));
        let b = maps.create("b", owned_by(&[&a]));
        let c = maps.create("c", owned_by(&[&b]));
        maps.patch("a", owned_by(&[&c]));
        maps.delete_with("a", policy("Foreground"));
        ["a", "b", "c"].into_iter().for_each(|name| maps.await_gone(name));
    });
}

#[test]
fn an_owner_counts_only_with_its_uid_and_in_reach() {
    on_both(|stage| {
        let (maps, roles) = (stage.here(MAPS), stage.cluster_wide(ROLES));
        let elsewhere = Stage::new(stage.admin.clone(), &format!("{}-other", stage.namespace));
        let (mut namesake, foreign) = (maps.create("owner", json!({})), elsewhere.here(MAPS).create("far", json!({})));
        roles.create(&stage.namespace, owned_by(&[&namesake]));
        let unknown = json!({"apiVersion": "example.com/v1", "kind": "Unknown", "metadata": {"name": "u", "uid": "u"}});
        maps.create("unknown", owned_by(&[&unknown]));
        namesake["metadata"]["uid"] = "an-earlier-one".into();
        maps.create("stale", owned_by(&[&namesake]));
        maps.create("foreign", owned_by(&[&foreign]));
        ["stale", "foreign"].into_iter().for_each(|name| maps.await_gone(name));
        let events = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={}", stage.namespace);
        let warning = eventually("a warning", || stage.client.get(&events).ok()["items"].get(0).cloned());
        assert!(maps.get("unknown").is_some() && roles.get(&stage.namespace).is_some());
        json!([warning["type"], warning["reason"], warning["source"]])
    });
}

/// The index trails the store, and must not let a dependent that has only just been made be missed.
#[test]
fn a_dependent_made_just_before_its_owner_is_orphaned_stays() {
    let stage = on_lodger();
    let maps = stage.here(MAPS);
    for round in 0..30 {
        let owner = maps.create("owner", json!({}));
        maps.create(&format!("child-{round}"), owned_by(&[&owner]));
        maps.delete_with("owner", policy("Orphan"));
        maps.await_gone("owner");
        assert_eq!(maps.get(&format!("child-{round}")).as_ref().map(owner_names), Some(vec![]));
    }
}
