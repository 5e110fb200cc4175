//! AlwaysPullImages, for tenants that enable it: a pod cannot run a cached image that its own secrets could not pull.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::Plugin;
use crate::cluster::{Attributes, Operation};
use crate::kinds::optional::OptionalText;
use crate::kinds::pod::{Pod, containers};
use crate::schema::field::{Path, Report};
use crate::status::Result;
use crate::unstructured;

const ALWAYS: &str = "Always";

pub struct AlwaysPullImages;

/// The containers that the pod already had, by name and image. Their policy cannot change, and pulls nothing new.
fn settled(attributes: &Attributes) -> Result<HashSet<(String, String)>> {
    let old = attributes.old.map(Pod::deserialize).transpose()?.unwrap_or_default();
    Ok(containers::all(&old.spec).map(|own| (own.name.clone(), own.image.text().to_owned())).collect())
}

impl Plugin for AlwaysPullImages {
    fn applies(&self, attributes: &Attributes) -> bool {
        attributes.key.resource() == "pods"
            && attributes.operation != Operation::Delete
            && matches!(attributes.subresource, "" | "ephemeralcontainers")
    }

    fn mutate(&self, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        let settled = settled(attributes)?;
        let Some(spec) = unstructured::get_mut(pod, "spec") else { return Ok(()) };
        containers::change_all(spec, |container| {
            let [name, image] = ["name", "image"].map(|field| unstructured::text(container, field).to_owned());
            if !settled.contains(&(name, image)) {
                unstructured::put(container, "imagePullPolicy", ALWAYS);
            }
        });
        Ok(())
    }

    /// Checks again, because a webhook may have added a container after the mutation.
    fn validate(&self, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let (pod, settled) = (object.map(Pod::deserialize).transpose()?.unwrap_or_default(), settled(attributes)?);
        let (spec, mut report) = (Path::new("spec"), Report::default());
        for (path, container) in containers::at(&pod.spec, &spec) {
            let policy = container.image_pull_policy.text();
            if policy != ALWAYS && !settled.contains(&(container.name.clone(), container.image.text().to_owned())) {
                report.not_supported(&path.child("imagePullPolicy"), policy, &[ALWAYS]);
            }
        }
        report.errors.first().map_or(Ok(()), |error| {
            Err(attributes.forbidden(object, format_args!("{}: {}", error.path.as_str(), error.message())))
        })
    }
}
