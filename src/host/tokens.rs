//! The Secret on the host that holds a pod's tokens. They are the tenant's, and bound to the pod.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::copies::Copy;
use super::names;
use super::translate::pod::{TokenWish, token_wishes};
use crate::auth::pki::DAY;
use crate::auth::token::{self, Binding, Claims, Reference};
use crate::kinds::defaults;
use crate::status::{Result, Status, Subject};
use crate::store::{Key, KeyLock};

const RENEW_ANNOTATION: &str = "lodger.dev/renew";
/// Shows whether the tokens are still the ones that were issued.
const DIGEST_ANNOTATION: &str = "lodger.dev/digest";
/// What service-account admission asks for. Upstream makes such a token last a year, for clients that read it once.
const ADMISSION_SECONDS: u64 = 3607;
const LONGEST_USE: Duration = DAY;

fn lifetime(wish: &TokenWish) -> Duration {
    let is_admissions = wish.expiration_seconds == ADMISSION_SECONDS && wish.audience.is_empty();
    if is_admissions { DAY * 365 } else { Duration::from_secs(wish.expiration_seconds) }
}

fn digest(secret: &Value) -> Value {
    names::hash(&[&secret["data"].to_string()]).into()
}

impl Copy<'_> {
    /// Makes sure that the Secret has fresh tokens, and returns when they need renewing. That is halfway through their
    /// life, as the kubelet takes a minute or two to show a change.
    pub async fn issue_tokens(&self, lock: &KeyLock, pod: &Value) -> Result<Duration> {
        let (wishes, now) = (token_wishes(pod), Timestamp::now());
        let live = if lock.current().is_some() { self.live().await? } else { None };
        let is_good = |encoded: &Value| {
            let token = BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default();
            !token::is_outdated(&String::from_utf8_lossy(&token), &self.cluster.keys.load())
        };
        let is_whole = |live: &Value| wishes.iter().all(|wish| live["data"].get(wish.key()).is_some_and(is_good));
        let mut secret = self.context()?.shell(self.source, &self.source.uid);
        let is_unedited = |live: &Value| {
            let mut labels = secret["metadata"]["labels"].as_object().into_iter().flatten();
            live["metadata"]["annotations"][DIGEST_ANNOTATION] == digest(live)
                && labels.all(|(key, value)| live["metadata"]["labels"][key] == *value)
        };
        let due = live
            .filter(|live| is_whole(live) && is_unedited(live))
            .and_then(|live| live["metadata"]["annotations"][RENEW_ANNOTATION].as_str()?.parse::<Timestamp>().ok());
        if let Some(due) = due.filter(|due| *due > now) {
            return Ok(due.duration_since(now).unsigned_abs());
        }
        let (store, name) = (&self.cluster.store, defaults::text(pod, "spec.serviceAccountName"));
        let account = store.get(&Key::new("serviceaccounts", &self.source.namespace, name));
        let account = account.ok_or_else(|| Status::not_found(Subject { group: "", kind: "serviceaccounts", name }))?;
        let mut binding = Binding::to_account(&account);
        binding.pod = Some(Reference { name: self.source.name.clone(), uid: self.source.uid.clone() });
        binding.note_node(store, defaults::text(pod, "spec.nodeName"));
        for wish in &wishes {
            let audiences = Some(wish.audience.clone()).filter(|audience| !audience.is_empty());
            let claims =
                Claims::for_service_account(binding.clone(), audiences.into_iter().collect(), Some(lifetime(wish)));
            let token = self.cluster.sign(&claims)?;
            defaults::merge(&mut secret, "data", [(wish.key(), BASE64_STANDARD.encode(token).into())]);
        }
        let fresh_for = wishes.iter().map(|wish| lifetime(wish) / 2).fold(LONGEST_USE, Duration::min);
        let renew = now.checked_add(fresh_for).map_err(Status::internal)?;
        let notes = [(RENEW_ANNOTATION.to_owned(), json!(renew)), (DIGEST_ANNOTATION.to_owned(), digest(&secret))];
        defaults::merge(&mut secret, "metadata.annotations", notes);
        if self.put(lock, &secret, false).await?.1 {
            self.settle(lock).await?;
        }
        Ok(fresh_for)
    }
}
