//! Keeps what the gateway serves, and what clients are told to trust, in step with the installation's record and the
//! operator's files. One task does that for the whole installation.

mod expiries;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use url::Url;

pub use self::expiries::{Expiries, Expiry};
use super::installation::InstallationStore;
use super::registry::Registry;
use crate::auth::pki::Authority;
use crate::auth::rotation::Rotating;
use crate::auth::serving::{Files, Names, Serving, Supplied};
use crate::status::{Result, Status};

/// How often the operator's files are read. Their times and inodes are no guide behind the links of a mounted Secret.
const FILE_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(60 * 60);

type Listener = Box<dyn Fn(&Registry) + Send + Sync>;

pub struct Certificates {
    pub(super) installation: InstallationStore,
    pub serving: Arc<Serving>,
    files: Files,
    loaded: Mutex<Loaded>,
    /// Held while a change is carried out, so that an earlier one cannot overtake it.
    following: Mutex<()>,
    changed: Notify,
    listener: OnceLock<Listener>,
}

struct Loaded {
    supplied: Supplied,
    /// The bytes of the files that it came from.
    contents: Vec<Option<Vec<u8>>>,
    /// Why the files as they are now cannot be used.
    trouble: Option<String>,
}

impl Certificates {
    /// `supplied` is what the files held a moment ago.
    pub fn new(
        installation: InstallationStore,
        files: Files,
        supplied: Supplied,
        names: Names,
    ) -> anyhow::Result<Self> {
        let authorities = in_use(&supplied, &installation.current().authority);
        Ok(Self {
            serving: Arc::new(Serving::new(authorities.oldest(Timestamp::now()), supplied.serving.clone(), names)?),
            installation,
            files,
            loaded: Mutex::new(Loaded { supplied, contents: Vec::new(), trouble: None }),
            following: Mutex::default(),
            changed: Notify::new(),
            listener: OnceLock::new(),
        })
    }

    /// The CAs that sign, or will sign, Lodger's own serving certificate.
    pub fn authorities(&self) -> Result<Rotating<Authority>> {
        let generated = self.installation.current().authority.clone();
        Ok(in_use(&self.loaded.lock().supplied, &generated))
    }

    /// What a kubeconfig for this public address trusts, unless that is Lodger's CA. Empty for the system's roots.
    pub(super) fn clients_trust(&self, server: &str) -> Option<String> {
        let is_operators = || self.serving.operators_for(Url::parse(server).ok()?.host_str()?);
        let configured = self.loaded.lock().supplied.clients_trust.clone();
        configured.or_else(|| is_operators().map(|_| String::new()))
    }

    pub(super) fn require_own_authority(&self) -> Result<()> {
        let Some((certificate, _)) = &self.files.authority else { return Ok(()) };
        let path = certificate.display();
        Err(Status::bad_request(format_args!("the CA is the operator's; replace {path} and its key, which reload")))
    }

    /// Sets who is told after any key or CA has changed, and at least once an hour.
    pub fn listen(&self, listener: Listener) {
        let _ = self.listener.set(listener);
    }

    pub(super) fn announce(&self, registry: &Registry) {
        self.listener.get().into_iter().for_each(|listener| listener(registry));
    }

    /// Returns whether there is anything new. Files that cannot be used, as when half are replaced, change nothing.
    fn reload(&self) -> bool {
        let contents: Vec<_> = self.files.paths().map(|path| std::fs::read(path).ok()).collect();
        if Some(self.loaded.lock()).is_some_and(|loaded| loaded.contents == contents && loaded.trouble.is_none()) {
            return false;
        }
        let (read, mut loaded) = (self.files.read(), self.loaded.lock());
        match read.map_err(|error| format!("{error:#}")) {
            Ok(supplied) => *loaded = Loaded { supplied, contents, trouble: None },
            Err(trouble) if loaded.trouble.as_ref() == Some(&trouble) => {}
            Err(trouble) => {
                tracing::warn!("keeping the certificates that were loaded before: {trouble}");
                loaded.trouble = Some(trouble);
            }
        }
        loaded.trouble.is_none()
    }
}

fn in_use(supplied: &Supplied, generated: &Rotating<Authority>) -> Rotating<Authority> {
    supplied.authority.clone().map_or_else(|| generated.clone(), Rotating::new)
}

impl Registry {
    /// Acts on whatever has changed in the installation's record or the operator's files.
    pub(super) fn follow_certificates(&self) {
        self.apply_certificates();
        self.foundation.certificates.changed.notify_one();
    }

    /// Returns when there will be more to do.
    fn apply_certificates(&self) -> Option<Timestamp> {
        let (certificates, installation) = (&self.foundation.certificates, &self.foundation.installation);
        let _one_at_a_time = certificates.following.lock();
        let (now, operators) = (Timestamp::now(), certificates.loaded.lock().supplied.serving.clone());
        let apply = || {
            self.adopt_keys(&self.management(), certificates.installation.current().management.keys.clone());
            let authorities = certificates.authorities()?;
            certificates.serving.replace(authorities.oldest(now), operators)?;
            let bundle = Arc::new(authorities.bundle(now));
            if installation.ca_bundle.swap(bundle.clone()) != bundle {
                tracing::info!("the CAs that clients are told to trust have changed");
                self.review_all();
            }
            anyhow::Ok(authorities.next_retirement(now))
        };
        let next = apply().inspect_err(|error| tracing::error!("cannot put certificates to use: {error:#}"));
        certificates.announce(self);
        next.ok().flatten()
    }

    pub(super) async fn keep_certificates(self: Arc<Self>) {
        let certificates = self.foundation.certificates.clone();
        let has_files = certificates.files.paths().next().is_some();
        loop {
            let left = self.apply_certificates().map(|at| at.duration_since(Timestamp::now()));
            let wait = left.map_or(IDLE_INTERVAL, |left| left.try_into().unwrap_or(Duration::ZERO)).min(IDLE_INTERVAL);
            let reloaded = async {
                loop {
                    tokio::time::sleep(FILE_INTERVAL).await;
                    let certificates = certificates.clone();
                    if tokio::task::spawn_blocking(move || certificates.reload()).await.unwrap_or(false) {
                        break;
                    }
                }
            };
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                () = certificates.changed.notified() => {}
                () = reloaded, if has_files => {}
            }
        }
    }
}
