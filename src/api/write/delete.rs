//! Deleting an object: at once, after a grace period, or when its finalizers are gone.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::options::check_dry_run;
use super::{Effect, Origin, WriteRequest, Written, invalid_options};
use crate::cluster::{Operation, Resource};
use crate::kinds::Propagation;
use crate::protocol::request::Query;
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::store::Object;
use crate::unstructured;

const ORPHAN_FINALIZER: &str = "orphan";
const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    pub grace_seconds: Option<i64>,
    pub preconditions: Preconditions,
    pub propagation: Option<Propagation>,
}

/// `DeleteOptions` as clients send it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireOptions {
    kind: Option<String>,
    grace_period_seconds: Option<i64>,
    preconditions: Option<Preconditions>,
    orphan_dependents: Option<bool>,
    propagation_policy: Option<String>,
    dry_run: Option<Vec<String>>,
}

impl DeleteOptions {
    /// Deletes this object, and not a later one of the same name.
    pub fn only(object: &Object) -> Self {
        let preconditions = Preconditions { uid: Some(object.uid().to_owned()), resource_version: None };
        Self { preconditions, ..Self::default() }
    }

    /// Deletes this object only if it has not changed since it was read, for a decision that depends on its content.
    pub fn as_seen(object: &Object) -> Self {
        let mut options = Self::only(object);
        options.preconditions.resource_version = Some(object.revision().to_string());
        options
    }

    /// Adds these options to the `DeleteOptions` that are sent to webhooks and policies.
    pub(in crate::api) fn describe(&self, options: &mut Value) {
        let Preconditions { uid, resource_version } = self.preconditions.clone();
        let fields = [
            ("gracePeriodSeconds", self.grace_seconds.map(Value::from)),
            ("propagationPolicy", self.propagation.map(|policy| format!("{policy:?}").into())),
            ("preconditions.uid", uid.map(Value::from)),
            ("preconditions.resourceVersion", resource_version.map(Value::from)),
        ];
        for (field, value) in fields {
            value.into_iter().for_each(|value| unstructured::put(options, field, value));
        }
    }

    /// Parses the options from the body, or from the query if there is no body. Also returns whether they ask for a dry
    /// run.
    pub fn parse(body: Option<&Value>, query: &Query) -> Result<(Self, bool)> {
        let sent = match body {
            Some(body) => WireOptions::deserialize(body)
                .map_err(|error| Status::bad_request(format_args!("invalid DeleteOptions: {error}")))?,
            None => WireOptions {
                kind: None,
                grace_period_seconds: query.integer("gracePeriodSeconds")?,
                preconditions: None,
                orphan_dependents: query.option("orphanDependents"),
                propagation_policy: query.all("propagationPolicy").next().map(String::from),
                dry_run: Some(query.all("dryRun").map(String::from).collect()),
            },
        };
        if let Some(kind) = sent.kind.filter(|kind| !["", "DeleteOptions"].contains(&kind.as_str())) {
            return Err(Status::bad_request(format_args!("the body must be DeleteOptions, not {kind:?}")));
        }
        let (mut report, path) = (Report::default(), Path::new("propagationPolicy"));
        if sent.orphan_dependents.is_some() && sent.propagation_policy.is_some() {
            report.invalid(
                &path,
                &sent.propagation_policy,
                "orphanDependents and deletionPropagation cannot be both set",
            );
        }
        let propagation = match (sent.propagation_policy.as_deref(), sent.orphan_dependents) {
            (Some("Orphan"), _) | (None, Some(true)) => Some(Propagation::Orphan),
            (Some("Background"), _) | (None, Some(false)) => Some(Propagation::Background),
            (Some("Foreground"), _) => Some(Propagation::Foreground),
            (None, None) => None,
            (Some(other), _) => {
                report.not_supported(&path, other, &["Foreground", "Background", "Orphan", "nil"]);
                None
            }
        };
        let dry_run = check_dry_run(&sent.dry_run.unwrap_or_default(), &mut report);
        invalid_options("DeleteOptions", &report)?;
        let preconditions = sent.preconditions.unwrap_or_default();
        Ok((Self { grace_seconds: sent.grace_period_seconds, preconditions, propagation }, dry_run))
    }
}

pub struct Deleted {
    pub object: Written,
    /// False while a grace period or a finalizer keeps it.
    pub gone: bool,
}

/// Whether an object that is marked for deletion has no finalizer or grace period left.
pub(super) fn is_released(resource: &Resource, object: &Value) -> bool {
    let has = |field| unstructured::get(object, field).is_some_and(|value| !unstructured::is_zero(value));
    !(has("metadata.finalizers")
        || has("metadata.deletionGracePeriodSeconds")
        || resource.strategy.deletion().blocks_removal(object))
}

impl WriteRequest {
    pub async fn delete(&self, options: &DeleteOptions) -> Result<Deleted> {
        let strategy = self.resource.strategy.deletion();
        if let Some(warning) = strategy.warning(options.propagation) {
            self.warnings.add([warning.to_owned()]);
        }
        let _permit = self.reserve_work(self.current_tree_size()).await?;
        loop {
            let current = self.current()?;
            if let Some(why) = strategy.refusal(current.name()) {
                return Err(Status::forbidden(self.subject(), why));
            }
            self.check_preconditions(&options.preconditions, &current)?;
            if let Some(deleted) = self.try_delete(options, &current).await? {
                return Ok(deleted);
            }
        }
    }

    async fn try_delete(&self, options: &DeleteOptions, current: &Arc<Object>) -> Result<Option<Deleted>> {
        let old = self.load(current).await?;
        if self.origin == Origin::Tenant {
            self.admit_deletion(&self.attributes(Operation::Delete, &self.key, Some(&self.served(&old))), options)
                .await?;
        }
        let strategy = self.resource.strategy.deletion();
        let may_be_running = || self.cluster.backend.may_be_running(&self.cluster, current);
        let grace = strategy.grace_seconds(&old, options.grace_seconds, &may_be_running);
        let (mut marked, now) = (old.clone(), Timestamp::now());
        mark(&mut marked, current, grace.unwrap_or(0), now);
        if strategy.can_own_dependents() {
            let default = self.resource.strategy.policy().default_propagation;
            set_finalizers(&mut marked, current, options.propagation, default);
        }
        strategy.mark(&mut marked, &old, now);
        let gone = is_released(&self.resource, &marked);
        let effect = match (gone, marked == old) {
            (false, true) => return Ok(Some(Deleted { object: self.unchanged(current).await?, gone })),
            (false, false) => Effect::Mark(marked),
            (true, false) if grace.is_some() => Effect::PutAndRemove(marked),
            (true, _) => Effect::Remove,
        };
        Ok(self.commit(&self.key, Some(current), effect).await?.map(|object| Deleted { object, gone }))
    }

    fn check_preconditions(&self, preconditions: &Preconditions, current: &Object) -> Result<()> {
        let revision = current.revision().to_string();
        for (field, wanted, actual, guess) in [
            ("UID", &preconditions.uid, current.uid(), "deleted and then recreated"),
            ("ResourceVersion", &preconditions.resource_version, &revision, "modified"),
        ] {
            if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
                if let Some(why) = self.resource.strategy.deletion().precondition_failure(field, wanted, actual) {
                    return Err(Status::conflict(self.subject(), why));
                }
                let why = format!(
                    "the {field} in the precondition ({wanted}) does not match the {field} in record ({actual}). The \
                     object might have been {guess}"
                );
                return Err(Status::conflict(Subject { kind: &self.resource.info.kind, ..self.subject() }, why));
            }
        }
        Ok(())
    }
}

fn mark(object: &mut Value, current: &Object, grace: i64, now: Timestamp) {
    let granted = unstructured::get(object, "metadata.deletionGracePeriodSeconds").and_then(Value::as_i64).unwrap_or(0);
    let (from, seconds) =
        current.meta().deletion_timestamp.map_or((now, grace), |deadline| (deadline, grace - granted));
    let deadline = from.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(from);
    unstructured::put(object, "metadata.deletionTimestamp", unstructured::timestamp(deadline));
    unstructured::put(object, "metadata.deletionGracePeriodSeconds", grace);
    if !current.meta().is_deleting() && current.meta().generation > 0 {
        unstructured::put(object, "metadata.generation", current.meta().generation + 1);
    }
}

/// Leaves the finalizer, if any, that tells the garbage collector what to do with the dependents.
fn set_finalizers(object: &mut Value, current: &Object, asked: Option<Propagation>, default: Propagation) {
    let meaning = |finalizer: &str| match finalizer {
        ORPHAN_FINALIZER => Some(Propagation::Orphan),
        FOREGROUND_FINALIZER => Some(Propagation::Foreground),
        _ => None,
    };
    let mut finalizers: Vec<&str> = current.meta().finalizers.iter().map(AsRef::as_ref).collect();
    let policy = asked.or_else(|| finalizers.iter().copied().find_map(meaning)).unwrap_or(default);
    finalizers.retain(|finalizer| meaning(finalizer).is_none_or(|own| own == policy));
    let wanted =
        [ORPHAN_FINALIZER, FOREGROUND_FINALIZER].into_iter().find(|finalizer| meaning(finalizer) == Some(policy));
    finalizers.extend(wanted.filter(|wanted| !finalizers.contains(wanted)));
    if finalizers.is_empty() {
        unstructured::remove(object, "metadata.finalizers");
    } else {
        unstructured::put(object, "metadata.finalizers", finalizers);
    }
}
