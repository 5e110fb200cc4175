use serde_json::json;

use super::*;
use crate::status::Result;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// One object, and a clock that moves a second with each write.
struct Stored {
    schema: Schema,
    api_version: &'static str,
    kind: &'static str,
    object: Option<Value>,
    seconds: i64,
}

impl Stored {
    fn new(api_version: &'static str, kind: &'static str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let schema = Schema::builtin(group, version, kind).unwrap_or_else(|| Schema::custom(&json!(true)));
        Self { schema, api_version, kind, object: None, seconds: 0 }
    }

    fn write<'a>(&mut self, name: &'a str, object: &mut Value) -> Manager<'a> {
        (object["apiVersion"], object["kind"]) = (json!(self.api_version), json!(self.kind));
        self.seconds += 1;
        let now = Timestamp::new(self.seconds, 999_000_000).unwrap();
        Manager { name, api_version: self.api_version, subresource: "", now, scope: FieldScope::WithoutStatus }
    }

    fn update(&mut self, name: &str, mut new: Value) -> Value {
        let manager = self.write(name, &mut new);
        record_update(&self.schema, self.object.as_ref(), &mut new, &manager);
        self.object.insert(new).clone()
    }

    fn apply(&mut self, name: &str, mut config: Value, force: bool) -> Result<Value> {
        let manager = self.write(name, &mut config);
        let new = apply(&self.schema, self.object.as_ref(), config, &manager, force)?;
        Ok(self.object.insert(new).clone())
    }
}

fn owners(object: &Value) -> Value {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.map(|entry| (entry["manager"].as_str().unwrap(), entry["fieldsV1"].clone())).collect()
}

#[test]
fn a_create_owns_what_differs_from_the_blank_object() {
    let service = json!({
        "metadata": {"name": "a", "finalizers": ["a/b"]},
        "spec": {"ports": [{"port": 1}], "selector": {"a": "b"}},
        "status": {"conditions": []},
    });
    assert_eq!(
        Stored::new("v1", "Service").update("me", service)["metadata"]["managedFields"],
        json!([{
            "manager": "me", "operation": "Update", "apiVersion": "v1", "time": "1970-01-01T00:00:01Z",
            "fieldsType": "FieldsV1",
            "fieldsV1": {
                "f:metadata": {"f:finalizers": {".": {}, r#"v:"a/b""#: {}}},
                "f:spec": {
                    "f:ports": {".": {}, r#"k:{"port":1,"protocol":"TCP"}"#: {".": {}, "f:port": {}}},
                    "f:selector": {},
                },
            },
        }])
    );
    let revision = Stored::new("apps/v1", "ControllerRevision").update("me", json!({"data": {"a": 1}, "revision": 0}));
    assert_eq!(owners(&revision), json!({"me": {"f:data": {}}}));
}

#[test]
fn an_update_takes_what_it_changes_and_nothing_else() {
    let mut map = Stored::new("v1", "ConfigMap");
    map.update("one", json!({"data": {"a": "1", "b": "1", "c": "1"}}));
    let changed = map.update("two", json!({"data": {"a": "1", "b": "2"}}));
    assert_eq!(owners(&changed), json!({"one": {"f:data": {".": {}, "f:a": {}}}, "two": {"f:data": {"f:b": {}}}}));
    assert_eq!(map.update("two", changed.clone()), changed);
}

#[test]
fn a_reset_object_is_untracked_until_it_is_applied() {
    let mut map = Stored::new("v1", "ConfigMap");
    map.update("one", json!({"data": {"a": "1"}}));
    assert_eq!(owners(&map.update("one", json!({"metadata": {"managedFields": [{}]}}))), json!({}));
    assert_eq!(owners(&map.update("one", json!({"data": {"a": "2"}}))), json!({}));
    assert_eq!(
        map.apply("two", json!({"data": {"a": "3"}}), false).unwrap_err().message,
        r#"Apply failed with 1 conflict: conflict with "before-first-apply" using v1: .data.a"#
    );
}

#[test]
fn the_oldest_updaters_are_folded_together() {
    let mut map = Stored::new("v1", "ConfigMap");
    let mut object = json!({});
    for name in "abcdefghijkl".chars().map(String::from) {
        object["data"][&name] = json!("");
        object = map.update(&name, object);
    }
    assert_eq!(owners(&object).as_object().unwrap().len(), 10);
    assert_eq!(owners(&object)["ancient-changes"], json!({"f:data": {".": {}, "f:a": {}, "f:b": {}, "f:c": {}}}));
}

#[test]
fn a_shared_field_goes_with_its_last_owner() {
    let mut map = Stored::new("v1", "ConfigMap");
    map.apply("one", json!({"data": {"a": "1", "b": "1"}}), false).unwrap();
    map.apply("two", json!({"data": {"a": "1", "c": "1"}}), false).unwrap();
    assert_eq!(map.apply("one", json!({}), false).unwrap()["data"], json!({"a": "1", "c": "1"}));
    assert_eq!(map.apply("two", json!({}), false).unwrap().get("data"), None);
}

#[test]
fn conflicts_are_listed_unless_forced() {
    let mut map = Stored::new("v1", "ConfigMap");
    map.update("one", json!({"data": {"a": "1"}}));
    map.apply("two", json!({"data": {"b": "1"}}), false).unwrap();
    let config = json!({"data": {"a": "2", "b": "2"}});
    let status = map.apply("three", config.clone(), false).unwrap_err();
    assert_eq!(
        status.message,
        "Apply failed with 2 conflicts: conflicts with \"one\" using v1:\n- .data.a\nconflicts with \"two\":\n- .data.b"
    );
    assert_eq!(
        status.to_value()["details"]["causes"][1],
        json!({"reason": "FieldManagerConflict", "message": "conflict with \"two\"", "field": ".data.b"})
    );
    let forced = map.apply("three", config, true).unwrap();
    assert_eq!(owners(&forced), json!({"one": {"f:data": {}}, "three": {"f:data": {"f:a": {}, "f:b": {}}}}));
}

#[test]
fn an_error_is_not_much_larger_than_its_request() {
    let config = |value: u8| {
        let fields: Value = (0..2000).map(|n| (n.to_string(), value)).collect();
        json!({"k".repeat(100_000): fields})
    };
    let mut custom = Stored::new("example.com/v1", "Thing");
    custom.apply("one", config(1), false).unwrap();
    let message = custom.apply("two", config(2), false).unwrap_err().to_string();
    assert!(message.starts_with("Apply failed with 2000 conflicts") && message.len() < 2 << 20);
}

#[test]
fn applied_items_keep_their_order_among_the_others() {
    let finalizers = |names: &str| json!({"metadata": {"finalizers": names.chars().collect::<Vec<_>>()}});
    for (live, config, expected) in [("abc", "x", "abcx"), ("abc", "xb", "axbc"), ("abc", "ca", "bca")] {
        let mut map = Stored::new("v1", "ConfigMap");
        map.update("one", finalizers(live));
        let applied = map.apply("two", finalizers(config), false).unwrap();
        assert_eq!(applied["metadata"]["finalizers"], finalizers(expected)["metadata"]["finalizers"], "{config}");
    }
}

#[test]
fn a_bad_configuration_gets_upstreams_error() {
    for (spec, fault) in [
        (json!({"x": 1}), ".spec.x: field not declared in schema"),
        (json!({"type": 1}), ".spec.type: expected string, got &value.valueUnstructured{Value:1}"),
        (json!({"selector": [1]}), ".spec.selector: expected map, got &{[1]}"),
        (json!({"ports": [{"port": 1}, {"port": 1}]}), r#"duplicate entries for key [port=1,protocol="TCP"]"#),
    ] {
        let status = Stored::new("v1", "Service").apply("me", json!({"spec": spec}), false).unwrap_err();
        assert!(status.message.starts_with("failed to create typed patch object (/; /v1, Kind=Service): "), "{status}");
        assert!(status.code == 500 && status.message.ends_with(fault), "{status}");
    }
}

#[test]
fn kubectl_takes_over_only_what_it_last_applied() {
    let annotations = json!({LAST_APPLIED: r#"{"apiVersion":"v1","kind":"ConfigMap","data":{"a":"1","b":"1"}}"#});
    let mut map = Stored::new("v1", "ConfigMap");
    map.update("old", json!({"metadata": {"annotations": annotations}, "data": {"a": "1", "b": "edited"}}));
    assert!(map.apply("other", json!({"data": {"a": "2"}}), false).unwrap_err().is_conflict());
    let status = map.apply("kubectl", json!({"data": {"a": "2", "b": "2"}}), false).unwrap_err();
    assert_eq!(status.message, r#"Apply failed with 1 conflict: conflict with "old" using v1: .data.b"#);
    assert_eq!(
        map.apply("kubectl", json!({"data": {"a": "<"}}), false).unwrap()["metadata"]["annotations"][LAST_APPLIED],
        "{\"apiVersion\":\"v1\",\"data\":{\"a\":\"\\u003c\"},\"kind\":\"ConfigMap\"}\n"
    );
}

#[test]
fn a_field_keeps_its_owner_under_another_name() {
    let kind = "HorizontalPodAutoscaler";
    let mut object =
        Stored::new("autoscaling/v1", kind).update("old", json!({"spec": {"targetCPUUtilizationPercentage": 1}}));
    object["spec"] = json!({"metrics": [{"type": "Resource"}]});
    let mut autoscaler = Stored { object: Some(object), ..Stored::new("autoscaling/v2", kind) };
    let status = autoscaler.apply("new", json!({"spec": {"metrics": []}}), false).unwrap_err();
    assert!(status.message.ends_with("using autoscaling/v1: .spec.targetCPUUtilizationPercentage"), "{status}");
}

#[test]
fn entries_of_another_group_are_dropped() {
    let object = Stored::new("v1", "Event").update("core", json!({"reason": "a", "type": "Normal"}));
    let mut event = Stored { object: Some(object), ..Stored::new("events.k8s.io/v1", "Event") };
    assert_eq!(owners(&event.apply("new", json!({"reason": "b"}), false).unwrap()), json!({"new": {"f:reason": {}}}));
}

#[test]
fn the_owner_of_a_part_owns_a_map_that_becomes_atomic() {
    let mut custom = Stored::new("example.com/v1", "Thing");
    custom.apply("one", json!({"spec": {"a": 1}}), false).unwrap();
    let spec = json!({"type": "object", "additionalProperties": true, "x-kubernetes-map-type": "atomic"});
    custom.schema = Schema::custom(&json!({"type": "object", "properties": {"spec": spec}}));
    assert!(custom.apply("two", json!({"spec": {"b": 1}}), false).unwrap_err().message.ends_with("\"one\": .spec"));
}

#[test]
fn scaling_takes_the_replicas_from_the_applier() {
    let path = ["spec", "replicas"];
    let config = json!({"spec": {"replicas": 1, "paused": true}});
    let mut parent = Stored::new("apps/v1", "Deployment").apply("one", config, false).unwrap();
    let live = json!({"metadata": {"managedFields": to_scale(&parent, &path)}, "spec": {"replicas": 1}});
    assert_eq!(owners(&live), json!({"one": {"f:spec": {"f:replicas": {}}}}));

    let mut scale = json!({"spec": {"replicas": 2}});
    let (api_version, subresource) = ("autoscaling/v1", "scale");
    let manager = Manager { name: "two", api_version, subresource, now: Timestamp::UNIX_EPOCH, scope: FieldScope::All };
    record_update(&Schema::builtin("autoscaling", "v1", "Scale").unwrap(), Some(&live), &mut scale, &manager);
    from_scale(&mut parent, &scale, &path);
    assert_eq!(owners(&parent)["one"], json!({"f:spec": {"f:paused": {}}}));
    assert_eq!(
        parent["metadata"]["managedFields"][1],
        json!({
            "manager": "two", "operation": "Update", "apiVersion": "apps/v1", "subresource": "scale",
            "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:replicas": {}}},
        })
    );
}

#[test]
fn only_times_may_differ() {
    let object = |time: &str, manager: &str, name: &str| json!({"metadata": {"name": name, "managedFields": [{"time": time, "manager": manager}]}});
    assert!(same_but_for_times(&object("1", "a", "a"), &object("2", "a", "a")));
    assert!(!same_but_for_times(&object("1", "a", "a"), &object("1", "b", "a")));
    assert!(!same_but_for_times(&object("1", "a", "a"), &object("1", "a", "b")));
}
