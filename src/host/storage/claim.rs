//! Putting a claim on the host, or saying why it stays off.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::class;
use super::volume::{self, Lookup, OwnVolume, Volume, Volumes};
use crate::api::reply::JSON;
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::copies::{Copy, is_deleting, is_namesake, require_held};
use crate::host::kind::Api;
use crate::host::mirror;
use crate::host::reconcile::AWAIT_DELETION;
use crate::host::record::Record;
use crate::host::translate::{self, refuse};
use crate::kinds::claim::Claim;
use crate::kinds::defaults;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::schema::field::{Path, Report};
use crate::status::{Optional, Result, Status};
use crate::store::{KeyLock, Object};

/// A claim that waits is looked at again after as long as it has existed, within these bounds.
const RETRY_TIMES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(120));

/// What has become of a claim.
pub enum Outcome {
    /// The host's object, and whether that took a create, whose intent the caller settles.
    OnHost(Value, bool),
    /// It stays Pending for this reason, as it would in any cluster.
    Waiting(String),
    /// Its copy has gone, and it cannot return to its volume.
    Lost(String),
}

/// What a claim with no copy is to be bound to.
enum Target {
    Volume(Box<OwnVolume>),
    Class(String),
    None(Outcome),
}

fn has_had_data(claim: &Claim) -> bool {
    claim.spec.volume_name.given().is_some() && ["Bound", "Lost"].contains(&claim.status.phase.text())
}

impl<'a> Copy<'a> {
    fn volumes(&self) -> Volumes<'a> {
        Volumes { host: self.host, cluster: self.cluster, home: self.home }
    }

    fn refuse_field(&self, field: &str, why: &str) -> Status {
        let mut report = Report::default();
        refuse(&mut report, &Path::new(field), why);
        translate::conclude(self.source, &report).err().unwrap_or_else(|| Status::internal(why))
    }

    /// A tenant can name only a volume that it is shown, and only in a new claim.
    pub fn check_volume_name(&self, new: &Value, old: Option<&Value>) -> Result<()> {
        let name = defaults::text(new, "spec.volumeName");
        let is_shown = || {
            self.cluster
                .store
                .peek_all(Api::VOLUMES.storage, "")
                .iter()
                .any(|own| own.name() == name && mirror::is_marked(own))
        };
        match old {
            Some(old) if defaults::text(old, "spec.volumeName") != name => {
                Err(self.refuse_field("spec.volumeName", "it can be given only in a new claim"))
            }
            None if !name.is_empty() && !is_shown() => Err(self.refuse_field(
                "spec.volumeName",
                "a claim can name only a volume that this cluster has retained; name a storage class instead",
            )),
            _ => Ok(()),
        }
    }

    /// As [`Self::put`]. `wanted` is the claim's translation, which names no volume.
    pub async fn put_claim(&self, lock: &KeyLock, claim: &Value, mut wanted: Value, dry_run: bool) -> Result<Outcome> {
        let (claim, record) = (Claim::deserialize(claim)?, Record::under(lock)?);
        let live = if record.is_some() { self.live().await? } else { None };
        match live.filter(|live| !is_namesake(live, &wanted)) {
            // Somebody has deleted it on the host, where it lasts as long as a pod uses it.
            Some(live) if is_deleting(&live) => return Ok(Outcome::OnHost(live, false)),
            Some(_) => return self.put(lock, &wanted, dry_run).await.map(|(live, made)| Outcome::OnHost(live, made)),
            None => {}
        }
        match self.target(lock, &claim, &wanted, record.is_some_and(|record| record.due)).await? {
            Target::Class(class) => defaults::put(&mut wanted, "spec.storageClassName", class),
            Target::Volume(own) => {
                defaults::put(&mut wanted, "spec.volumeName", own.volume.metadata.name.text());
                defaults::put(&mut wanted, "spec.storageClassName", own.volume.spec.storage_class_name.text());
                // A claim that is refused must leave the volume as it was.
                self.put(lock, &wanted, true).await?;
                self.volumes().reserve(&own, Some(&self.source.key()), dry_run).await?;
            }
            Target::None(outcome) => {
                defaults::put(&mut wanted, "spec.volumeName", claim.spec.volume_name.text());
                drop(self.admit(lock, &wanted, None, true).await?);
                return Ok(outcome);
            }
        }
        self.put(lock, &wanted, dry_run).await.map(|(live, made)| Outcome::OnHost(live, made))
    }

    /// A claim that `is_restored` from a snapshot gets a new volume if its own has gone.
    async fn target(&self, lock: &KeyLock, claim: &Claim, wanted: &Value, is_restored: bool) -> Result<Target> {
        if let Some(name) = claim.spec.volume_name.given() {
            match self.named_volume(name, claim).await? {
                Ok(own) => return Ok(Target::Volume(own)),
                Err(why) if !has_had_data(claim) => return Ok(Target::None(Outcome::Waiting(why))),
                Err(why) if !is_restored => return Ok(Target::None(Outcome::Lost(why))),
                Err(_) => {}
            }
        }
        let class = match defaults::get(wanted, "spec.storageClassName").and_then(Value::as_str) {
            Some(class) => Some(class.to_owned()),
            None => {
                let rehearsed = self.create(lock, &*self.hooked(wanted, None, true).await?, true).await?;
                Claim::deserialize(rehearsed)?.spec.storage_class_name
            }
        };
        if let Some(own) = self.available_volume(claim, class.text()).await? {
            return Ok(Target::Volume(own));
        }
        let Some(class) = class else {
            let why = "the claim names no storage class, and the host has no default one; set spec.storageClassName";
            return Ok(Target::None(Outcome::Waiting(why.to_owned())));
        };
        self.require_allowed(&class)?;
        let is_named = self.context()?.isolation.storage_classes.items().iter().any(|own| own.as_str() == class);
        Ok(match is_named || class::exists(self.host, &class, wanted).await? {
            true => Target::Class(class),
            false => {
                Target::None(Outcome::Waiting(format!("the host has no storage class {class:?}; name one that it has")))
            }
        })
    }

    fn require_allowed(&self, class: &str) -> Result<()> {
        let why = match self.context()?.isolation.storage_classes {
            _ if class.is_empty() => {
                "a claim with no class would take one of the host's own volumes; name a storage class".to_owned()
            }
            Some(allowed) if !allowed.iter().any(|pattern| pattern.matches(class)) => {
                let allowed: Vec<_> = allowed.iter().map(|pattern| pattern.as_str()).collect();
                format!("the storage class {class:?} is not in isolation.storageClasses: [{}]", allowed.join(", "))
            }
            _ => return Ok(()),
        };
        Err(self.refuse_field("spec.storageClassName", &why))
    }

    /// The volume, or why the claim cannot have it now.
    async fn named_volume(&self, name: &str, claim: &Claim) -> Result<Result<Box<OwnVolume>, String>> {
        let own = match self.volumes().find(name).await? {
            Lookup::Own(own) => own,
            Lookup::Absent => return Ok(Err(format!("the host no longer has the volume {name} for this cluster"))),
            Lookup::Unreadable if !has_had_data(claim) => return Err(volume::lacks_right(name)),
            Lookup::Unreadable => return Ok(Err(format!("Lodger may not read the host's volumes, such as {name}"))),
        };
        let is_for_claim = own.claim == Some(self.source.key());
        let why = match (own.is_taken(), has_had_data(claim)) {
            (true, true) if is_for_claim && !own.is_retained() => "is being deleted, as its reclaim policy is Delete",
            (_, true) if is_for_claim => return Ok(Ok(own)),
            (false, _) if !is_for_claim && own.claim.is_some() => "is reserved for another claim",
            (false, _) if volume::fits(&own.volume, claim) => return Ok(Ok(own)),
            (false, _) => "is too small, or of another class or mode",
            (true, _) => "is bound or released; a released one is available once its spec.claimRef is removed",
        };
        Ok(Err(format!("the volume {name} {why}")))
    }

    /// The retained volume that is reserved for the claim, or else the smallest available one that fits it.
    async fn available_volume(&self, claim: &Claim, class: &str) -> Result<Option<Box<OwnVolume>>> {
        let shown = self.cluster.store.peek_all(Api::VOLUMES.storage, "");
        let shown = shown.iter().filter(|own| mirror::is_marked(own)).filter_map(|own| own.view::<Volume>().ok());
        let is_unbound = |own: &Volume| {
            own.status.phase.text() == "Available" || own.spec.claim_ref.as_ref().is_none_or(|own| own.uid.is_none())
        };
        let mut fitting: Vec<_> = shown.filter(|own| is_unbound(own) && volume::fits(own, claim)).collect();
        fitting.sort_by_key(|own| (own.spec.claim_ref.is_none(), crate::kinds::claim::storage(&own.spec.capacity)));
        for shown in fitting {
            let Lookup::Own(own) = self.volumes().find(shown.metadata.name.text()).await? else { continue };
            let is_for_any = own.claim.is_none() && own.volume.spec.storage_class_name.text() == class;
            if !own.is_taken() && (is_for_any || own.claim == Some(self.source.key())) {
                return Ok(Some(own));
            }
        }
        Ok(None)
    }

    pub async fn follow_claim(
        &self,
        lock: KeyLock,
        record: &Record,
        object: &Arc<Object>,
        value: &Value,
    ) -> Result<Next> {
        let (claim, events) = (Claim::deserialize(value)?, Recorder::new(self.cluster, "lodger"));
        let Some(wanted) = self.translate(value)? else { return Ok(Next::Never) };
        let (live, is_new) = match self.put_claim(&lock, value, wanted, false).await {
            Ok(Outcome::OnHost(live, is_new)) => (live, is_new),
            Err(status) if status.code >= 500 || self.live().await?.is_some() => return Err(status),
            Ok(Outcome::Lost(why)) => return self.lose(lock, object, &claim, &why).await,
            Err(refusal) if has_had_data(&claim) => return self.lose(lock, object, &claim, &refusal.message).await,
            Ok(Outcome::Waiting(why)) => return Ok(self.wait(lock, object, &claim, &why).await),
            Err(refusal) => return Ok(self.wait(lock, object, &claim, &refusal.message).await),
        };
        if is_new || record.unsettled_since.is_some() || record.due {
            self.amend(&lock, &Record { due: false, ..Record::settled(self.source).after(&lock)? }).await?;
        }
        let copy = Claim::deserialize(&live)?;
        if copy.spec.volume_name.given().is_none() && !is_deleting(&live) {
            let class = copy.spec.storage_class_name.text();
            if let Some(own) = self.available_volume(&claim, class).await?.filter(|own| own.claim.is_none()) {
                self.volumes().reserve(&own, Some(&self.source.key()), false).await?;
            } else if class.is_empty() {
                return self.withdraw_classless(&copy).await.map(|()| AWAIT_DELETION);
            }
        }
        // Mirroring writes the tenant's object, whose lock comes before this one.
        drop(lock);
        mirror::reported(*self, object, &live, false).await?;
        if is_new && has_had_data(&claim) {
            let volume = claim.spec.volume_name.text();
            match copy.spec.volume_name.text() == volume {
                true => {
                    events
                        .normal(object, "Rebound", format!("The claim had gone from the host, and returns to {volume}"))
                        .await
                }
                false => {
                    events
                        .warning(
                            object,
                            "NewVolume",
                            format!("The volume {volume} has gone, so the claim gets an empty one"),
                        )
                        .await
                }
            }
        }
        Ok(Next::Never)
    }

    /// A copy that waits with no class would take the next volume that the operator makes by hand.
    async fn withdraw_classless(&self, Claim { metadata, .. }: &Claim) -> Result<()> {
        let options = json!({"preconditions": {"uid": metadata.uid, "resourceVersion": metadata.resource_version}});
        require_held(self.cluster)?;
        Ok(self.host.client.call(Method::DELETE, &self.path(), JSON, Some(&options)).await.map(drop)?)
    }

    async fn wait(&self, lock: KeyLock, object: &Object, claim: &Claim, why: &str) -> Next {
        drop(lock);
        Recorder::new(self.cluster, "lodger").warning(object, "FailedBinding", why).await;
        retry(claim)
    }

    async fn lose(&self, lock: KeyLock, object: &Object, claim: &Claim, why: &str) -> Result<Next> {
        drop(lock);
        if claim.status.phase.text() != "Lost" {
            let message = format!("The claim has gone from the host, and cannot return to its volume: {why}");
            Recorder::new(self.cluster, "lodger").warning(object, "ClaimLost", message).await;
            let mark = |own: &mut Value| {
                defaults::put(own, "status", json!({"phase": "Lost"}));
                Ok(())
            };
            mirror::client(self.cluster).update(object, "status", mark).await.optional()?;
        }
        Ok(retry(claim))
    }
}

fn retry(claim: &Claim) -> Next {
    let age =
        claim.metadata.creation_timestamp.as_ref().map(|made| Timestamp::now().duration_since(made.0).unsigned_abs());
    Next::After(age.unwrap_or_default().clamp(RETRY_TIMES.0, RETRY_TIMES.1))
}
