//! A pod's three lists of containers, seen as one.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, PodSpec};
use serde_json::Value;

use crate::kinds::optional::{OptionalList, OptionalText};
use crate::schema::field::Path;
use crate::unstructured::each;

const LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// The init, ordinary and ephemeral containers, in that order.
pub fn all(spec: &PodSpec) -> impl Iterator<Item = Cow<'_, Container>> {
    let lasting = spec.init_containers.items().iter().chain(&spec.containers).map(Cow::Borrowed);
    lasting.chain(spec.ephemeral_containers.items().iter().map(|container| Cow::Owned(from_ephemeral(container))))
}

/// As [`all`], each with its path, given the path of the spec.
pub fn at<'a>(spec: &'a PodSpec, path: &'a Path) -> impl Iterator<Item = (Path, Cow<'a, Container>)> {
    let counts = [spec.init_containers.items().len(), spec.containers.len(), spec.ephemeral_containers.items().len()];
    let lists = LISTS.into_iter().zip(counts);
    lists.flat_map(move |(list, count)| (0..count).map(move |index| path.child(list).index(index))).zip(all(spec))
}

/// Calls `change` with every container in the JSON of a pod's spec.
pub fn change_all(spec: &mut Value, mut change: impl FnMut(&mut Value)) {
    for list in LISTS {
        each(spec, list).for_each(&mut change);
    }
}

/// Whether an init container keeps running beside the ordinary ones.
pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.text() == "Always"
}

/// An ephemeral container has the fields of any other, and one more.
pub fn from_ephemeral(container: &EphemeralContainer) -> Container {
    serde_json::to_value(container).and_then(serde_json::from_value).unwrap_or_default()
}
