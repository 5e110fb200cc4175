use serde_json::json;

use super::*;

fn pod() -> Schema {
    Schema::builtin("", "v1", "Pod").unwrap()
}

fn strategic(mut object: Value, patch: Value) -> Result<Value> {
    Patch::Strategic.apply(&pod(), &mut object, &patch).map(|()| object)
}

/// Containers named by the letters of `names`; a capital asks for a deletion.
fn containers(names: &str) -> Value {
    let container = |name: char| match name.to_ascii_lowercase() {
        lower if lower == name => json!({"name": name}),
        lower => json!({"name": lower, "$patch": "delete"}),
    };
    names.chars().map(container).collect()
}

#[test]
fn a_merge_patch_drops_nulls_even_inside_lists() {
    let mut object = json!({"a": 1, "b": {"c": 1}, "l": [1]});
    Patch::Merge.apply(&pod(), &mut object, &json!({"a": null, "b": {"d": 2}, "l": [{"x": null}, null]})).unwrap();
    assert_eq!(object, json!({"b": {"c": 1, "d": 2}, "l": [{}, null]}));
}

#[test]
fn merged_lists_come_out_in_upstreams_order() {
    for (live, patch, order, expected) in [
        ("abc", "x", None, "xabc"),
        ("abc", "bx", None, "abxc"),
        ("abc", "ca", None, "bca"),
        ("abc", "Bx", None, "xac"),
        ("abc", "", Some("ca"), "bca"),
        ("abc", "x", Some("axc"), "axbc"),
        ("abc", "x", Some("ax"), "axbc"),
        ("abc", "xB", Some("ax"), "acx"),
    ] {
        let mut spec = json!({"containers": containers(patch)});
        if let Some(order) = order {
            spec["$setElementOrder/containers"] = containers(order);
        }
        let patched = strategic(json!({"spec": {"containers": containers(live)}}), json!({"spec": spec})).unwrap();
        assert_eq!(patched["spec"]["containers"], containers(expected), "{live} {patch} {order:?}");
    }
}

#[test]
fn directives_are_obeyed() {
    let live = json!({
        "metadata": {"finalizers": ["a", "b"], "labels": {"a": "1"}},
        "spec": {"volumes": [{"name": "v", "emptyDir": {}}], "tolerations": [{"key": "a"}]},
    });
    let volume = json!({"name": "v", "secret": {"optional": null}, "$retainKeys": ["name", "secret"]});
    for (patch, pointer, expected) in [
        (json!({"metadata": {"finalizers": ["c", "a"]}}), "/metadata/finalizers", json!(["c", "a", "b"])),
        (json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["a"]}}), "/metadata/finalizers", json!(["b"])),
        (json!({"metadata": {"$setElementOrder/finalizers": ["b", "a"]}}), "/metadata/finalizers", json!(["b", "a"])),
        (json!({"metadata": {"labels": {"$patch": "replace", "b": "2"}}}), "/metadata/labels", json!({"b": "2"})),
        (json!({"metadata": {"labels": {"$patch": "delete"}}}), "/metadata/labels", json!({})),
        (json!({"spec": {"volumes": [volume]}}), "/spec/volumes", json!([{"name": "v", "secret": {}}])),
        (json!({"spec": {"volumes": [{"$patch": "replace"}, {"name": "w"}]}}), "/spec/volumes", json!([{"name": "w"}])),
        (json!({"spec": {"tolerations": [{"key": "b"}]}}), "/spec/tolerations", json!([{"key": "b"}])),
        (json!({"spec": {"containers": containers("aB")}}), "/spec/containers", containers("a")),
    ] {
        assert_eq!(strategic(live.clone(), patch.clone()).unwrap().pointer(pointer), Some(&expected), "{patch}");
    }
}

#[test]
fn a_bad_strategic_patch_gets_upstreams_status() {
    for (spec, code, message) in [
        (json!({"$patch": "merge"}), 500, "unknown patch type: merge in map: map[$patch:merge]"),
        (json!({"containers": [{"a": 1}]}), 500, "map: map[a:1] does not contain declared merge key: name"),
        (json!({"containers": [{"$patch": "merge"}]}), 500, "merging lists cannot yet be specified in the patch"),
        (json!({"containers": [1]}), 500, "list element types are not identical: [[map[name:a]] [1]]"),
        (json!({"$retainKeys": ["a"], "b": 1}), 400, "invalid patch format of retainKeys"),
        (json!({"$setElementOrder": []}), 400, "invalid patch format of setElementOrder list"),
        (json!({"$deleteFromPrimitiveList": []}), 400, "invalid patch format of primitive list"),
        (
            json!({"containers": containers("b"), "$setElementOrder/containers": containers("a")}),
            500,
            "The order in patch list:\n[map[name:b]]\n doesn't match $setElementOrder list:\n[map[name:a]]\n",
        ),
    ] {
        let status = strategic(json!({"spec": {"containers": containers("a")}}), json!({"spec": spec})).unwrap_err();
        assert_eq!((status.code, status.message.as_str()), (code, message));
    }
}

/// Pairing these by searching would take hundreds of millions of steps.
#[test]
fn a_long_list_can_be_reversed() {
    let forward: Vec<_> = (0..20_000).map(|n| json!({"name": n.to_string()})).collect();
    let backward: Value = forward.iter().rev().cloned().collect();
    let patch = json!({"spec": {"containers": backward, "$setElementOrder/containers": backward}});
    assert!(strategic(json!({"spec": {"containers": forward}}), patch).unwrap()["spec"]["containers"] == backward);
}
