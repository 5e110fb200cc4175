//! IngressClasses.

use jiff::Timestamp;
use k8s_openapi::api::networking::v1::{IngressClassParametersReference, IngressClassSpec};
use serde_json::Value;

use super::ingress::check_reference;
use crate::kinds::optional::OptionalText;
use crate::kinds::table::{self, AGE, NAME, cells};
use crate::kinds::view::Object;
use crate::kinds::{Column, Kind, Policy, Write, names};
use crate::schema::field::{Path, Report};
use crate::unstructured;

type IngressClass = Object<IngressClassSpec, ()>;

pub struct IngressClasses;

impl Kind for IngressClasses {
    type View = IngressClass;

    const POLICY: Policy = Policy { generation_follows: &["spec"], ..Policy::DEFAULT };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Controller", "The controller that serves the class."),
        Column::text("Parameters", "The object that configures it."),
        AGE,
    ];

    fn set_defaults(class: &mut Value) {
        unstructured::walk(class, "spec.parameters", &mut |parameters| {
            unstructured::set(parameters, "scope", "Cluster")
        });
    }

    fn validate(class: &IngressClass, old: Option<&IngressClass>, _: &Write, report: &mut Report) {
        let (controller, path) = (class.spec.controller.text(), Path::new("spec.controller"));
        if let Some(old) = old {
            report.immutable(&path, controller, old.spec.controller.text());
        }
        report.max_bytes(&path, controller, 250);
        report.domain_prefixed_path(&path, controller);
        if let Some(parameters) = &class.spec.parameters {
            check_parameters(parameters, report);
        }
    }

    fn cells(class: &IngressClass, now: Timestamp) -> Vec<Value> {
        let parameters = class.spec.parameters.as_ref().map(|target| match &target.api_group {
            Some(group) => format!("{}.{group}/{}", target.kind, target.name),
            None => format!("{}/{}", target.kind, target.name),
        });
        cells![
            table::name(&class.metadata),
            class.spec.controller.text(),
            table::or_none(parameters.text()),
            table::age(&class.metadata, now),
        ]
    }
}

fn check_parameters(target: &IngressClassParametersReference, report: &mut Report) {
    let path = Path::new("spec.parameters");
    check_reference(&target.api_group, &target.kind, &target.name, &path, report);
    let namespace = path.child("namespace");
    match (target.scope.text(), &target.namespace) {
        ("Namespace", None) => report.required(&namespace, "`parameters.scope` is set to 'Namespace'"),
        ("Namespace", Some(name)) => report.check(&namespace, name, names::dns_label),
        ("Cluster", Some(_)) => report.forbidden(&namespace, "`parameters.scope` is set to 'Cluster'"),
        (scope, _) => report.one_of(&path.child("scope"), scope, &["Cluster", "Namespace"]),
    }
}
