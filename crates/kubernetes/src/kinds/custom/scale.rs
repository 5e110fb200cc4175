//! Maps a custom resource's fields to its `scale` subresource.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceSubresourceScale;
use serde_json::{Value, json};

use crate::kinds::optional::OptionalText;
use crate::kinds::scale;
use crate::schema::field::{Path, Report};
use crate::unstructured;

/// The paths of the scale fields, as field names joined by dots.
pub struct Scale {
    pub wanted: String,
    current: String,
    selector: Option<String>,
}

impl Scale {
    pub(super) fn new(spec: &CustomResourceSubresourceScale) -> Self {
        let dotted = |path: &str| path.strip_prefix('.').unwrap_or(path).to_owned();
        Self {
            wanted: dotted(&spec.spec_replicas_path),
            current: dotted(&spec.status_replicas_path),
            selector: spec.label_selector_path.given().map(dotted),
        }
    }

    /// The object's `autoscaling/v1` Scale.
    pub fn read(&self, object: &Value) -> Value {
        let at = |path| unstructured::get(object, path);
        let mut scale = scale::read(&json!({
            "metadata": object["metadata"],
            "spec": {"replicas": at(&self.wanted)},
            "status": {"replicas": at(&self.current)},
        }));
        if let Some(selector) = self.selector.as_deref().and_then(at).filter(|selector| *selector != "") {
            unstructured::put(&mut scale, "status.selector", selector.clone());
        }
        scale
    }

    pub(super) fn validate(&self, object: &Value, only_status: bool, report: &mut Report) {
        let found = |field: &str| Some((Path::new(&format!(".{field}")), unstructured::get(object, field)?));
        for (path, count) in
            [&self.wanted, &self.current].into_iter().skip(only_status.into()).filter_map(|field| found(field))
        {
            match count.as_i64() {
                None => report.invalid(&path, 0, format!("{path} accessor error: {count} is not an integer")),
                Some(..0) => report.invalid(&path, count, "should be a non-negative integer"),
                Some(count) if count > i32::MAX.into() => {
                    report.invalid(&path, count, format!("should be less than or equal to {}", i32::MAX));
                }
                Some(_) => {}
            }
        }
        if let Some((path, selector)) = self.selector.as_deref().and_then(found).filter(|(_, found)| !found.is_string())
        {
            report.invalid(&path, "", format!("{path} accessor error: {selector} is not a string"));
        }
    }
}
