//! Distinguishes an edit of a host pod's image, which is undone, from a rewrite by the host's admission.
//!
//! The host's admission may change an image too, say to a mirror's, and that must stand. So what the host answers to
//! Lodger's own writes is recorded, and any other difference is an edit.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::host::view::{self, ContainerSummary, HostPodSummary};
use crate::unstructured;

/// The images of a pod that the host's admission has replaced. Part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrites(Vec<ContainerImage>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ContainerImage {
    container: String,
    tenant: String,
    host: String,
}

impl Rewrites {
    /// `answer` is the host's, to a write that set every image.
    pub fn between(pod: &Value, answer: &Value) -> Self {
        Self(
            images(pod, answer)
                .into_iter()
                .map(|(_, image)| image)
                .filter(|image| image.host != image.tenant)
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A patch that sets every image, if any is not what it should be.
    pub fn restoring(&self, pod: &Value, live: &Value) -> Option<Value> {
        let (mut patch, mut is_edited) = (json!({"metadata": {"uid": live["metadata"]["uid"]}}), false);
        for (list, image) in images(pod, live) {
            let known = self.0.iter().find(|known| known.container == image.container && known.tenant == image.tenant);
            let expected = known.map_or(&image.tenant, |known| &known.host);
            is_edited |= image.host != *expected;
            unstructured::push(&mut patch, list, json!({"name": image.container, "image": expected}));
        }
        is_edited.then_some(patch)
    }
}

/// The image on both sides of each container that both have, with the path of its list.
fn images(pod: &Value, live: &Value) -> Vec<(&'static str, ContainerImage)> {
    let [own, hosts] = [pod, live].map(view::spec::<HostPodSummary>);
    let lists = [
        ("spec.initContainers", own.init_containers, hosts.init_containers),
        ("spec.containers", own.containers, hosts.containers),
    ];
    let pairs = lists.into_iter().flat_map(|(list, own, hosts)| {
        own.into_iter().filter_map(move |ContainerSummary { name, image }| {
            let host = hosts.iter().find(|hosts| hosts.name == name)?.image.clone();
            Some((list, ContainerImage { container: name, tenant: image, host }))
        })
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(images: &[(&str, &str)]) -> Value {
        let containers: Vec<_> = images.iter().map(|(name, image)| json!({"name": name, "image": image})).collect();
        json!({"metadata": {"uid": "u"}, "spec": {"containers": containers}})
    }

    #[test]
    fn an_edit_goes_back_to_what_the_host_admitted_for_the_tenants_present_image() {
        let own = pod(&[("a", "a:1"), ("b", "b:1")]);
        let admitted = pod(&[("a", "mirror/a:1"), ("b", "b:1"), ("sidecar", "mesh:1")]);
        let rewrites = Rewrites::between(&own, &admitted);
        assert_eq!(rewrites.restoring(&own, &admitted), None);

        let edited = pod(&[("a", "other"), ("b", "other"), ("sidecar", "mesh:2")]);
        assert_eq!(rewrites.restoring(&own, &edited), Some(pod(&[("a", "mirror/a:1"), ("b", "b:1")])));

        let newer = pod(&[("a", "a:2"), ("b", "b:1")]);
        assert_eq!(rewrites.restoring(&newer, &admitted), Some(newer.clone()));
    }
}
