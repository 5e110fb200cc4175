//! The ControllerRevisions that hold a StatefulSet's or a DaemonSet's past templates.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::pod::Pod;
use super::template::{self, TemplateDigest};
use super::{SyncContext, amount};
use crate::status::Result;
use crate::store::Object;
use crate::unstructured::{self, put};

pub const REVISIONS: &str = "controllerrevisions.apps";
/// Says which revision a pod was made from.
pub const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    revision: i64,
    /// A patch for the owner, which `kubectl rollout undo` sends unchanged.
    data: Value,
}

#[derive(Clone)]
pub struct ControllerRevision {
    pub object: Arc<Object>,
    number: i64,
    identity: TemplateDigest,
}

impl ControllerRevision {
    fn new(object: Arc<Object>) -> Self {
        let (number, identity) = *object.memo(|object| {
            let stored: Stored = object.view().unwrap_or_default();
            (stored.revision, TemplateDigest::of(&stored.data["spec"]["template"]))
        });
        Self { object, number, identity }
    }

    pub fn template(&self) -> Result<Value> {
        Ok(unstructured::remove(&mut self.object.view::<Stored>()?.data, "spec.template").unwrap_or_default())
    }
}

pub struct History {
    /// The revision of the present template.
    pub latest: ControllerRevision,
    /// The others, oldest first.
    pub earlier: Vec<ControllerRevision>,
    pub collisions: i64,
}

impl History {
    /// Claims the owner's revisions, and ensures that the newest of them is the one for `template`.
    pub async fn record(work: &SyncContext, template: &Value, hash_label: &str, mut collisions: i64) -> Result<Self> {
        let mut earlier: Vec<_> =
            work.claim(REVISIONS, &|_| true).await?.into_iter().map(ControllerRevision::new).collect();
        earlier.sort_by_key(|revision| revision.number);
        let identity = TemplateDigest::of(template);
        let same = earlier.iter().rposition(|revision| revision.identity == identity).map(|at| earlier.remove(at));
        let number = earlier.last().map_or(1, |last| last.number.saturating_add(1));
        let latest = match same {
            Some(same) if same.number >= number => same.object,
            Some(same) => {
                let renumbered = work.update(&same.object, "", &|stored| put(stored, "revision", number)).await?;
                renumbered.unwrap_or(same.object)
            }
            None => {
                while work.get(REVISIONS, &template::hashed_name(work.name(), &identity.hash(collisions))).is_some() {
                    collisions += 1;
                }
                let hash = identity.hash(collisions);
                let mut revision = json!({"revision": number, "data": {"spec": {"template": template}}});
                put(&mut revision, "data.spec.template.$patch", "replace");
                put(&mut revision, "metadata.name", template::hashed_name(work.name(), &hash));
                unstructured::copy(&mut revision, "metadata.annotations", &work.object.view()?);
                unstructured::copy(&mut revision, "metadata.labels", template);
                template::label(&mut revision, hash_label, hash);
                work.create_member(REVISIONS, revision).await?
            }
        };
        Ok(Self { latest: ControllerRevision::new(latest), earlier, collisions })
    }

    /// Deletes the oldest revisions beyond `limit`, not counting those that pods use or that `kept` names. `label`
    /// gives the label value of a revision's pods.
    pub async fn trim(
        &self,
        work: &SyncContext,
        limit: i64,
        (pods, kept): (&[Pod], &str),
        label: fn(&Object) -> Option<&str>,
    ) -> Result<()> {
        if self.earlier.len() <= amount(limit) {
            return Ok(());
        }
        let is_unused = |revision: &&ControllerRevision| {
            let own = label(&revision.object);
            revision.object.name() != kept && pods.iter().all(|pod| pod.label(REVISION_LABEL) != own)
        };
        let excess = self.earlier.iter().rev().filter(is_unused).skip(amount(limit));
        let deletions: Vec<_> = excess.map(|revision| work.delete(&revision.object, None)).collect();
        work.batch(deletions).await
    }
}
