//! The expected values and messages are those that kube-apiserver 1.34 gives for the same input.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn normalized(kind: &str, mut value: Value) -> Result<(Value, Vec<String>), String> {
    let unknown = normalize(&Schema::builtin("", "v1", kind).unwrap(), &mut value);
    unknown.map(|unknown| (value, unknown)).map_err(|error| error.to_string())
}

#[test]
fn json_reports_repeated_keys_and_keeps_the_last() {
    let document = json(br#"{"spec":{"list":[{"a":1,"a":2,"a":3}]}}"#).unwrap();
    assert_eq!(document.value, json!({"spec": {"list": [{"a": 3}]}}));
    assert_eq!(document.duplicates, [r#"duplicate field "spec.list[0].a""#]);
    assert_eq!(json(b"{\"a\":").unwrap_err().to_string(), "json parse error: unexpected end of JSON input");
    assert!(json(b"{} {}").is_err());
}

#[test]
fn yaml_scalars_are_those_of_version_1_1() {
    let text =
        "[0644, 0o17, 0x10, -0b11, 08, 1_000, 1.0e2, .5, yes, Off, ~, '1', !!str 1, 1:20, 2001-01-01, 1e3x, -inf]";
    let expected =
        json!([420, 15, 16, -3, 8, 1000, 100, 0.5, true, false, null, "1", "1", "1:20", "2001-01-01", "1e3x", "-inf"]);
    assert_eq!(yaml(text.as_bytes()).unwrap().value, expected);
    let keys = yaml(b"1: a\nyes: b\n1.50: c\nf: !!binary YQ==\nempty:\n").unwrap().value;
    assert_eq!(keys, json!({"1": "a", "true": "b", "1.5": "c", "f": "a", "empty": null}));
    assert!(yaml(b"a: .inf").is_err() && yaml(b"~: 1").is_err());
}

#[test]
fn yaml_merges_in_order_and_reports_what_it_overwrites() {
    let document = yaml(b"a: x\n<<: [&m {a: m, b: m}, {b: o, c: o}]\nc: z\nd: *m\n---\nignored: 1").unwrap();
    assert_eq!(document.value, json!({"a": "m", "b": "m", "c": "z", "d": {"a": "m", "b": "m"}}));
    assert_eq!(document.duplicates.last().unwrap(), r#"line 3: key "c" already set in map"#);
}

#[test]
fn yaml_reads_alike_however_it_was_saved() {
    let clean = "# note\na: |\n  one\n  two\nb: [\n1,\n]\nc: |\n  end";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [clean.as_bytes(), windows.as_bytes(), &utf16] {
        assert_eq!(yaml(saved).unwrap().value, json!({"a": "one\ntwo\n", "b": [1], "c": "end"}));
    }
}

#[test]
fn yaml_is_read_to_the_end_of_its_first_document() {
    assert!(yaml("apiVersion:\u{a0}v1\nkind: Pod\n".as_bytes()).unwrap_err().to_string().starts_with("yaml: line "));
    assert_eq!(yaml(b"{a: 1}\nb: 2\n").unwrap().value, json!({"a": 1}));
    assert_eq!(yaml(b"# nothing\n").unwrap().value, Value::Null);
}

#[test]
fn yaml_aliases_cannot_blow_up() {
    let wide: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let error = yaml(format!("a0: &a0 x\n{wide}").as_bytes()).unwrap_err();
    assert!(error.to_string().contains("excessive aliasing"), "{error}");
    let deep: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    assert!(yaml(format!("a0: &a0 x\n{deep}").as_bytes()).unwrap_err().to_string().contains("max depth"));
    assert!(yaml(b"a: &a [*a]").is_err());
}

#[test]
fn the_deepest_document_fits_a_small_stack_and_a_deeper_one_is_refused() {
    let definition = |depth: usize| {
        let (open, close) = (r#"{"items":"#.repeat(depth - 6), "}".repeat(depth - 6));
        format!(r#"{{"spec":{{"versions":[{{"schema":{{"openAPIV3Schema":{open}{{}}{close}}}}}]}}}}"#)
    };
    let check = move || {
        let schema = Schema::builtin("apiextensions.k8s.io", "v1", "CustomResourceDefinition").unwrap();
        for parse in [json, yaml] {
            let mut value = parse(definition(MAX_DEPTH).as_bytes()).unwrap().value;
            normalize(&schema, &mut value).unwrap();
            assert_eq!(yaml(to_yaml(&value).as_bytes()).unwrap().value, value);
            assert!(parse(definition(MAX_DEPTH + 1).as_bytes()).unwrap_err().to_string().contains("max depth"));
            assert!(parse("[".repeat(100_000).as_bytes()).is_err());
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn built_in_objects_take_the_form_that_go_writes() {
    let pod = json!({
        "metadata": {"name": "a", "labels": {}, "annotations": {"a": null}, "creationTimestamp": null},
        "spec": {
            "containers": [{"name": "c", "stdin": false, "args": [], "extra": 1, "resources": {"limits": {"cpu": 0.5}}}, {}],
            "enableServiceLinks": false,
            "securityContext": {},
            "affinity": null,
        },
        "status": {"conditions": [{"lastTransitionTime": "2020-01-01T01:00:00.9+01:00"}]},
    });
    let expected = json!({
        "metadata": {"name": "a", "annotations": {"a": ""}},
        "spec": {
            "containers": [{"name": "c", "resources": {"limits": {"cpu": "500m"}}}, {"name": "", "resources": {}}],
            "enableServiceLinks": false,
            "securityContext": {},
        },
        "status": {"conditions": [
            {"type": "", "status": "", "lastProbeTime": null, "lastTransitionTime": "2020-01-01T00:00:00Z"},
        ]},
    });
    assert_eq!(normalized("Pod", pod), Ok((expected, vec![r#"unknown field "spec.containers[0].extra""#.to_owned()])));
    let (secret, _) = normalized("Secret", json!({"data": {"a": "YR==\n", "b": null, "c": [1, 2]}})).unwrap();
    assert_eq!(secret, json!({"metadata": {}, "data": {"a": "YQ==", "b": "", "c": "AQI="}}));
}

#[test]
fn wrong_types_are_refused_in_go_s_words() {
    let cases = [
        (json!({"containers": {}}), "object into Go struct field PodSpec.spec.containers of type []v1.Container"),
        (json!({"containers": [1]}), "number into Go struct field PodSpec.spec.containers of type v1.Container"),
        (json!({"priority": 1.5}), "number 1.5 into Go struct field PodSpec.spec.priority of type int32"),
        (
            json!({"priority": 1_i64 << 31}),
            "number 2147483648 into Go struct field PodSpec.spec.priority of type int32",
        ),
        (json!({"dnsPolicy": true}), "bool into Go struct field PodSpec.spec.dnsPolicy of type v1.DNSPolicy"),
        (json!({"nodeSelector": {"a": 1}}), "number into Go struct field PodSpec.spec.nodeSelector of type string"),
        (json!({"overhead": []}), "array into Go struct field PodSpec.spec.overhead of type v1.ResourceList"),
    ];
    for (spec, message) in cases {
        assert_eq!(normalized("Pod", json!({"spec": spec})), Err(format!("json: cannot unmarshal {message}")));
    }
    assert_eq!(normalized("Secret", json!({"data": {"a": "a b"}})).unwrap_err(), "illegal base64 data at input byte 1");
    assert_eq!(
        normalized("Pod", json!({"metadata": {"creationTimestamp": "x"}})).unwrap_err(),
        r#"parsing time "x" as "2006-01-02T15:04:05Z07:00": cannot parse "x" as "2006""#
    );
}

#[test]
fn custom_objects_are_pruned_but_not_checked() {
    let schema = Schema::custom(&json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {
        "size": {"type": "integer"},
        "name": {"type": "string"},
        "gone": {"type": "string"},
        "maybe": {"type": "string", "nullable": true},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }}}}));
    let mut object = json!({"kind": "Widget", "metadata": {"name": "a", "labels": {}, "odd": 1}, "other": 1, "spec": {
        "size": 2.0, "name": 1, "gone": null, "maybe": null, "free": {"a": {"b": null}},
    }});
    let unknown = normalize(&schema, &mut object).unwrap();
    assert_eq!(unknown, [r#"unknown field "metadata.odd""#, r#"unknown field "other""#]);
    let spec = json!({"size": 2, "name": 1, "maybe": null, "free": {"a": {"b": null}}});
    assert_eq!(object, json!({"kind": "Widget", "metadata": {"name": "a"}, "spec": spec}));
    assert!(normalize(&schema, &mut json!({"metadata": {"name": 1}})).is_err());
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["[-+0-9._exob:]{0,5}", "[yn~<#:'\" \n\t\r|>a-]{0,6}", "(?s).{0,6}", "[a-z \n]{70,120}"];
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn written_yaml_reads_back(value in any_json()) {
        let value = json!({"value": value});
        let text = to_yaml(&value);
        prop_assert_eq!(yaml(text.as_bytes()).map(|document| document.value), Ok(value), "{}", text);
    }
}
