//! Converts between `autoscaling/v1` and `v2`. Fields that `v1` lacks are carried in annotations, as JSON in the shapes
//! of a removed API version.

use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscalerBehavior, HorizontalPodAutoscalerCondition, MetricSpec, MetricStatus,
};
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::cpu_target;
use crate::schema::quantity::Quantity;
use crate::unstructured::{each, get, get_mut, is_zero, merge, put, remove, set, text};

const PREFIX: &str = "autoscaling.alpha.kubernetes.io/";
const ANNOTATIONS: [&str; 6] =
    ["metrics", "current-metrics", "behavior", "conditions", "scale-up-tolerance", "scale-down-tolerance"];

/// Whether a metric is in the spec or in the status.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Target,
    Current,
}

/// The fields of each metric source: their old name, and their path in `v2`. A `*` stands for `target` or `current`. A
/// `!` marks a quantity that the old shape always has, and a `?` one that it always has in a status.
const SOURCES: [(&str, &[(&str, &str)]); 5] = [
    (
        "object",
        &[
            ("target", "describedObject"),
            ("metricName", "metric.name"),
            ("selector", "metric.selector"),
            ("!*Value", "*.value"),
            ("averageValue", "*.averageValue"),
        ],
    ),
    ("pods", &[("metricName", "metric.name"), ("selector", "metric.selector"), ("!*AverageValue", "*.averageValue")]),
    ("resource", USAGE),
    ("containerResource", USAGE),
    (
        "external",
        &[
            ("metricName", "metric.name"),
            ("metricSelector", "metric.selector"),
            ("?*Value", "*.value"),
            ("*AverageValue", "*.averageValue"),
        ],
    ),
];
const USAGE: &[(&str, &str)] = &[
    ("name", "name"),
    ("container", "container"),
    ("*AverageUtilization", "*.averageUtilization"),
    ("?*AverageValue", "*.averageValue"),
];

/// Annotations are strings, so clients can see the order of the JSON fields in them.
const FIELD_ORDER: &str = "type status lastTransitionTime reason message object pods resource containerResource external \
    target kind name apiVersion metricName metricSelector targetValue currentValue targetAverageUtilization \
    currentAverageUtilization targetAverageValue currentAverageValue selector averageValue container matchLabels \
    matchExpressions ScaleUp ScaleDown StabilizationWindowSeconds SelectPolicy Policies Tolerance Type Value PeriodSeconds";

pub fn v2_to_v1(mut object: Value) -> Value {
    take_annotations(&mut object);
    put(&mut object, "apiVersion", "autoscaling/v1");
    set(&mut object, "status.currentReplicas", 0);
    set(&mut object, "status.desiredReplicas", 0);

    let (cpu, others): (Vec<_>, Vec<_>) =
        take_list(&mut object, "spec.metrics").into_iter().partition(|it| cpu_utilization(it, Role::Target).is_some());
    if let Some(percent) = cpu.first().and_then(|metric| cpu_utilization(metric, Role::Target)) {
        put(&mut object, "spec.targetCPUUtilizationPercentage", percent);
    }
    annotate(&mut object, "metrics", others.iter().map(|metric| Role::Target.to_old(metric)).collect());

    let readings = take_list(&mut object, "status.currentMetrics");
    if let Some(percent) = readings.iter().rev().find_map(|metric| cpu_utilization(metric, Role::Current)) {
        put(&mut object, "status.currentCPUUtilizationPercentage", percent);
    }
    annotate(&mut object, "current-metrics", readings.iter().map(|metric| Role::Current.to_old(metric)).collect());

    let mut behavior = remove(&mut object, "spec.behavior").unwrap_or_default();
    for rules in behavior.as_object_mut().into_iter().flat_map(Map::values_mut) {
        set(rules, "stabilizationWindowSeconds", Value::Null);
        set(rules, "tolerance", Value::Null);
    }
    annotate(&mut object, "behavior", recase(behavior, str::to_uppercase));
    let conditions = take_list(&mut object, "status.conditions");
    annotate(&mut object, "conditions", conditions.into());
    object
}

/// An annotation that cannot be read is dropped, as Kubernetes drops it.
pub fn v1_to_v2(mut object: Value) -> Value {
    let [metrics, readings, behavior, conditions, ..] = take_annotations(&mut object);
    put(&mut object, "apiVersion", "autoscaling/v2");
    if get(&object, "status.currentReplicas").is_some_and(is_zero) {
        remove(&mut object, "status.currentReplicas");
    }

    let mut metrics = Role::Target.list_from_old::<MetricSpec>(metrics).unwrap_or_default();
    metrics.extend(remove(&mut object, "spec.targetCPUUtilizationPercentage").map(cpu_target));
    if !metrics.is_empty() {
        put(&mut object, "spec.metrics", metrics);
    }

    let cpu = remove(&mut object, "status.currentCPUUtilizationPercentage").map(|percent| {
        vec![json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": percent}}})]
    });
    put(&mut object, "status.currentMetrics", Role::Current.list_from_old::<MetricStatus>(readings).or(cpu));

    let behavior = checked::<HorizontalPodAutoscalerBehavior>(recase(behavior, str::to_lowercase));
    let conditions = checked::<Vec<HorizontalPodAutoscalerCondition>>(conditions);
    for (path, value) in [("spec.behavior", behavior), ("status.conditions", conditions)] {
        if let Some(value) = value.filter(|value| !is_zero(value)) {
            put(&mut object, path, value);
        }
    }
    each(&mut object, "status.conditions").for_each(|condition| set(condition, "lastTransitionTime", Value::Null));
    object
}

/// Removes the [`ANNOTATIONS`], and returns what each holds. One that is absent or not JSON holds null.
pub fn take_annotations(object: &mut Value) -> [Value; 6] {
    let Some(Value::Object(annotations)) = get_mut(object, "metadata.annotations") else { return Default::default() };
    let taken = ANNOTATIONS.map(|name| annotations.remove(&[PREFIX, name].concat()));
    if annotations.is_empty() {
        remove(object, "metadata.annotations");
    }
    taken.map(|text| text.and_then(|text| serde_json::from_str(text.as_str()?).ok()).unwrap_or_default())
}

fn annotate(object: &mut Value, name: &str, value: Value) {
    let Some(text) = serde_json::to_string(&InOrder(&value)).ok().filter(|_| !is_zero(&value)) else { return };
    merge(object, "metadata.annotations", [([PREFIX, name].concat(), text.into())]);
}

fn take_list(object: &mut Value, path: &str) -> Vec<Value> {
    if let Some(Value::Array(items)) = remove(object, path) { items } else { Vec::new() }
}

fn cpu_utilization(metric: &Value, role: Role) -> Option<Value> {
    let percent = get(metric, &role.spell("resource.*.averageUtilization"))?;
    (text(metric, "type") == "Resource" && text(metric, "resource.name") == "cpu").then(|| percent.clone())
}

/// `value` with only the fields of `T`, if they have the right types.
fn checked<T: DeserializeOwned + Serialize>(value: Value) -> Option<Value> {
    serde_json::from_value::<T>(value).and_then(serde_json::to_value).ok()
}

/// Changes the case of the first letter of every field.
fn recase(value: Value, change: fn(&str) -> String) -> Value {
    let rename = |name: String| name.split_at_checked(1).map(|(first, rest)| change(first) + rest).unwrap_or_default();
    match value {
        Value::Array(items) => items.into_iter().map(|item| recase(item, change)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, field)| (rename(name), recase(field, change))).collect()
        }
        other => other,
    }
}

impl Role {
    fn spell(self, pattern: &str) -> String {
        pattern.trim_start_matches(['!', '?']).replace('*', if self == Self::Target { "target" } else { "current" })
    }

    fn field(self, source: &Value, path: &str, old_name: &str) -> Option<Value> {
        let is_always_there = old_name.starts_with('!') || (old_name.starts_with('?') && self == Self::Current);
        get(source, &self.spell(path)).cloned().or_else(|| is_always_there.then(|| "0".into()))
    }

    fn to_old(self, metric: &Value) -> Value {
        let mut old = json!({"type": metric["type"]});
        for (kind, fields) in SOURCES {
            let Some(source) = get(metric, kind) else { continue };
            let fields =
                fields.iter().filter_map(|(name, path)| Some((self.spell(name), self.field(source, path, name)?)));
            put(&mut old, kind, fields.collect::<Value>());
        }
        old
    }

    fn list_from_old<T: DeserializeOwned + Serialize>(self, list: Value) -> Option<Vec<Value>> {
        list.as_array()?.iter().map(|old| checked::<T>(self.to_new(old)?)).collect()
    }

    fn to_new(self, old: &Value) -> Option<Value> {
        let mut metric = json!({"type": old["type"]});
        for (kind, fields) in SOURCES {
            let Some(old_source) = get(old, kind) else { continue };
            let mut source = json!({});
            for (name, path) in fields {
                let Some(value) = self.field(old_source, name, name) else { continue };
                let value = if name.ends_with("Value") { json!(Quantity::deserialize(value).ok()?) } else { value };
                put(&mut source, &self.spell(path), value);
            }
            if self == Self::Target {
                let has = |field| source["target"].get(field).is_some();
                let is_total = has("value") && (kind == "external" || !has("averageValue"));
                let by = if has("averageUtilization") {
                    "Utilization"
                } else if is_total {
                    "Value"
                } else {
                    "AverageValue"
                };
                put(&mut source, "target.type", by);
            }
            put(&mut metric, kind, source);
        }
        Some(metric)
    }
}

/// Serializes with fields in the [`FIELD_ORDER`].
struct InOrder<'a>(&'a Value);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(InOrder)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_by_cached_key(|(name, _)| FIELD_ORDER.split_whitespace().position(|known| known == *name));
                let mut map = serializer.serialize_map(None)?;
                for (name, field) in fields {
                    // The keys of labels are not fields.
                    if name == "matchLabels" {
                        map.serialize_entry(name, field)
                    } else {
                        map.serialize_entry(name, &InOrder(field))
                    }?;
                }
                map.end()
            }
            other => other.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_v1_cannot_say_survives_a_round_trip() {
        let queue = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "1k"}});
        let v2 = json!({
            "apiVersion": "autoscaling/v2",
            "metadata": {"name": "a"},
            "spec": {
                "metrics": [{"type": "External", "external": queue}, cpu_target(50.into())],
                "behavior": {"scaleDown": {"selectPolicy": "Min", "policies": [{"type": "Pods", "value": 1, "periodSeconds": 5}]}},
            },
            "status": {"desiredReplicas": 0, "currentMetrics": null, "conditions": [{"type": "AbleToScale", "status": "True", "lastTransitionTime": null}]},
        });
        let v1 = v2_to_v1(v2.clone());
        assert_eq!(v1["spec"], json!({"targetCPUUtilizationPercentage": 50}));
        assert_eq!(
            v1["metadata"]["annotations"]["autoscaling.alpha.kubernetes.io/metrics"],
            r#"[{"type":"External","external":{"metricName":"queue","targetValue":"1k"}}]"#
        );
        assert_eq!(v1_to_v2(v1), v2);
    }

    #[test]
    fn a_malformed_annotation_is_dropped() {
        for text in ["{", "3", r#"[{"pods":{"targetAverageValue":"x"}}]"#, r#"[{"type":7}]"#] {
            let v2 = v1_to_v2(json!({"metadata": {"annotations": {"autoscaling.alpha.kubernetes.io/metrics": text}}}));
            assert_eq!((&v2["metadata"], &v2["spec"]), (&json!({}), &Value::Null), "{text}");
        }
    }
}
