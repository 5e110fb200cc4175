//! Undoing a change of image that was made to a host pod by hand.
//!
//! The host's admission may change an image too, say to a mirror's, and that must stand. So what the host answers to
//! Lodger's own writes is recorded, and any other difference is an edit.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::copies::Copy;
use super::record::Record;
use super::translate::values_at;
use crate::kinds::defaults;
use crate::status::Result;
use crate::store::{Change, KeyLock};

/// The images of a pod that the host's admission has replaced. Part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrites(Vec<Image>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Image {
    container: String,
    tenant: String,
    host: String,
}

/// The image on both sides of each container that both have, with the path of its list.
fn images<'a>(pod: &'a Value, live: &'a Value) -> impl Iterator<Item = (&'static str, Image)> + use<'a> {
    ["spec.initContainers", "spec.containers"].into_iter().flat_map(move |list| {
        values_at(pod, list).into_iter().filter_map(move |own| {
            let hosts = values_at(live, list).into_iter().find(|hosts| hosts["name"] == own["name"])?;
            let text = |container, field| defaults::text(container, field).to_owned();
            Some((list, Image { container: text(own, "name"), tenant: text(own, "image"), host: text(hosts, "image") }))
        })
    })
}

impl Rewrites {
    /// `answer` is the host's, to a write that set every image.
    pub fn between(pod: &Value, answer: &Value) -> Self {
        Self(images(pod, answer).map(|(_, image)| image).filter(|image| image.host != image.tenant).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A patch that sets every image, if any is not what it should be.
    fn restoring(&self, pod: &Value, live: &Value) -> Option<Value> {
        let (mut patch, mut is_edited) = (json!({"metadata": {"uid": live["metadata"]["uid"]}}), false);
        for (list, image) in images(pod, live) {
            let known = self.0.iter().find(|known| known.container == image.container && known.tenant == image.tenant);
            let expected = known.map_or(&image.tenant, |known| &known.host);
            is_edited |= image.host != *expected;
            defaults::push(&mut patch, list, json!({"name": image.container, "image": expected}));
        }
        is_edited.then_some(patch)
    }
}

impl Copy<'_> {
    /// A rewrite of an image that the tenant has just changed looks like an edit at first. Sending that image again
    /// changes nothing, and the answer shows it for what it is.
    pub async fn restore_images(&self, lock: &KeyLock, record: &Record, pod: &Value, mut live: Value) -> Result<()> {
        if let Some(patch) = record.images.restoring(pod, &live) {
            live = self.patch_pod("", &patch, &live, false).await?;
        }
        let images = Rewrites::between(pod, &live);
        if images != record.images {
            self.cluster.store.commit(vec![Change::put_record(lock, &Record { images, ..record.clone() })?]).await?;
        }
        Ok(())
    }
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
