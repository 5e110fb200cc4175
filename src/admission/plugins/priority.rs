//! Gives a pod the priority of its class, and allows only one default class.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Plugin;
use crate::cluster::{Attributes, Operation};
use crate::status::Result;
use crate::store::{Key, Object, Store};
use crate::unstructured;

const CLASSES: &str = "priorityclasses.scheduling.k8s.io";
const PRIORITY: &str = "spec.priority";
const POLICY: &str = "spec.preemptionPolicy";

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Class {
    value: i32,
    global_default: bool,
    preemption_policy: String,
}

impl Default for Class {
    fn default() -> Self {
        Self { value: 0, global_default: false, preemption_policy: "PreemptLowerPriority".into() }
    }
}

impl Class {
    fn of(class: &Object) -> Arc<Self> {
        class.memo(|class| class.view().unwrap_or_default())
    }
}

/// Finds the default class. Two may have been created concurrently, and then the lower one counts.
fn default_class(store: &Store) -> Option<Arc<Object>> {
    let marked = store.peek_all(CLASSES, "").into_iter().filter(|class| Class::of(class).global_default);
    marked.min_by_key(|class| Class::of(class).value)
}

pub struct PodPriority;

impl Plugin for PodPriority {
    fn applies(&self, attributes: &Attributes) -> bool {
        attributes.writes("pods")
    }

    fn mutate(&self, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if let Some(old) = attributes.old {
            for field in [PRIORITY, POLICY] {
                unstructured::get(old, field).into_iter().for_each(|kept| unstructured::set(pod, field, kept.clone()));
            }
            return Ok(());
        }
        let class = match unstructured::text(pod, "spec.priorityClassName") {
            "" => default_class(attributes.store),
            name => Some(attributes.store.peek(&Key::new(CLASSES, "", name)).ok_or_else(|| {
                attributes.forbidden(Some(pod), format_args!("no PriorityClass with name {name} was found"))
            })?),
        };
        class.iter().for_each(|class| unstructured::put(pod, "spec.priorityClassName", class.name()));
        let class = class.map(|class| Class::of(&class)).unwrap_or_default();
        for (field, what, computed) in [
            (PRIORITY, "integer value of priority", Value::from(class.value)),
            (POLICY, "string value of PreemptionPolicy", class.preemption_policy.as_str().into()),
        ] {
            if let Some(given) = unstructured::get(pod, field).filter(|given| **given != computed) {
                let [given, computed] =
                    [given, &computed].map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
                let why = format!(
                    "the {what} ({given}) must not be provided in pod spec; priority admission controller computed \
                     {computed} from the given PriorityClass name"
                );
                return Err(attributes.forbidden(Some(pod), why));
            }
            unstructured::put(pod, field, computed);
        }
        Ok(())
    }
}

pub struct OneDefaultPriority;

impl Plugin for OneDefaultPriority {
    fn applies(&self, attributes: &Attributes) -> bool {
        attributes.writes(CLASSES)
    }

    fn validate(&self, attributes: &Attributes, class: Option<&Value>) -> Result<()> {
        let is_rival = |other: &Arc<Object>| attributes.operation == Operation::Create || other.key() != attributes.key;
        let wants_default = class.is_some_and(|class| class["globalDefault"] == true);
        match default_class(attributes.store).filter(is_rival) {
            Some(rival) if wants_default => {
                let name = rival.name();
                let why = format!("PriorityClass {name} is already marked as default. Only one default can exist");
                Err(attributes.forbidden(class, why))
            }
            _ => Ok(()),
        }
    }
}
