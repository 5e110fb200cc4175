//! Keeps the serving certificates and the clients' CA bundle up to date with the installation's record and the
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

/// How often the operator's files are read. Their contents are compared, as times and inodes are unreliable behind the
/// symlinks of a mounted Secret.
const FILE_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(60 * 60);

type Listener = Box<dyn Fn(&Registry) + Send + Sync>;

pub struct Certificates {
    pub installation: InstallationStore,
    pub serving: Arc<Serving>,
    files: Files,
    loaded: Mutex<Loaded>,
    /// Locked while a change is applied, so that an earlier change cannot overwrite a later one.
    applying: Mutex<()>,
    changed: Notify,
    listener: OnceLock<Listener>,
}

struct Loaded {
    supplied: Supplied,
    /// The bytes of the files that it came from.
    contents: Vec<Option<Vec<u8>>>,
    /// Why the files as they are now cannot be used.
    fault: Option<String>,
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
            loaded: Mutex::new(Loaded { supplied, contents: Vec::new(), fault: None }),
            applying: Mutex::default(),
            changed: Notify::new(),
            listener: OnceLock::new(),
        })
    }

    /// The CAs that sign, or will sign, Lodger's own serving certificate.
    pub fn authorities(&self) -> Result<Rotating<Authority>> {
        let generated = self.installation.current().authority.clone();
        Ok(in_use(&self.loaded.lock().supplied, &generated))
    }

    /// The CAs that a kubeconfig for this public address trusts. `None` means Lodger's CA, and an empty text the
    /// system's roots.
    pub fn clients_trust(&self, server: &str) -> Option<String> {
        let is_operators = || self.serving.operators_for(Url::parse(server).ok()?.host_str()?);
        let configured = self.loaded.lock().supplied.clients_trust.clone();
        configured.or_else(|| is_operators().map(|_| String::new()))
    }

    pub fn require_own_authority(&self) -> Result<()> {
        let Some((certificate, _)) = &self.files.authority else { return Ok(()) };
        let path = certificate.display();
        Err(Status::bad_request(format_args!("the CA is the operator's; replace {path} and its key, which reload")))
    }

    /// Sets the callback that runs after any key or CA has changed, and at least once an hour.
    pub fn listen(&self, listener: Listener) {
        let _ = self.listener.set(listener);
    }

    pub fn announce(&self, registry: &Registry) {
        self.listener.get().into_iter().for_each(|listener| listener(registry));
    }

    /// Reads the operator's files, and returns whether they have changed. Unusable files, such as a half-replaced pair,
    /// are ignored.
    fn reload(&self) -> bool {
        let contents: Vec<_> = self.files.paths().map(|path| std::fs::read(path).ok()).collect();
        if Some(self.loaded.lock()).is_some_and(|loaded| loaded.contents == contents && loaded.fault.is_none()) {
            return false;
        }
        let (read, mut loaded) = (self.files.read(), self.loaded.lock());
        match read.map_err(|error| format!("{error:#}")) {
            Ok(supplied) => *loaded = Loaded { supplied, contents, fault: None },
            Err(fault) if loaded.fault.as_ref() == Some(&fault) => {}
            Err(fault) => {
                tracing::warn!("keeping the certificates that were loaded before: {fault}");
                loaded.fault = Some(fault);
            }
        }
        loaded.fault.is_none()
    }

    /// Applies whatever has changed in the installation's record or the operator's files.
    pub fn refresh(&self, registry: &Registry) {
        self.apply(registry);
        self.changed.notify_one();
    }

    /// Returns the time at which the next CA retires.
    fn apply(&self, registry: &Registry) -> Option<Timestamp> {
        let installation = registry.management().installation.clone();
        let _one_at_a_time = self.applying.lock();
        let (now, operators) = (Timestamp::now(), self.loaded.lock().supplied.serving.clone());
        let apply = || {
            registry.set_management_keys(self.installation.current().management.keys.clone());
            let authorities = self.authorities()?;
            self.serving.replace(authorities.oldest(now), operators)?;
            let bundle = Arc::new(authorities.bundle(now));
            if installation.ca_bundle.swap(bundle.clone()) != bundle {
                tracing::info!("the CAs that clients are told to trust have changed");
                registry.resync_all();
            }
            anyhow::Ok(authorities.next_retirement(now))
        };
        let next = apply().inspect_err(|error| tracing::error!("cannot put certificates to use: {error:#}"));
        self.announce(registry);
        next.ok().flatten()
    }

    /// Reloads the files and retires CAs, until the server stops.
    pub async fn run(self: Arc<Self>, registry: Arc<Registry>) {
        let has_files = self.files.paths().next().is_some();
        loop {
            let left = self.apply(&registry).map(|at| at.duration_since(Timestamp::now()));
            let wait = left.map_or(IDLE_INTERVAL, |left| left.try_into().unwrap_or(Duration::ZERO)).min(IDLE_INTERVAL);
            let reloaded = async {
                loop {
                    tokio::time::sleep(FILE_INTERVAL).await;
                    let certificates = self.clone();
                    if tokio::task::spawn_blocking(move || certificates.reload()).await.unwrap_or(false) {
                        break;
                    }
                }
            };
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                () = self.changed.notified() => {}
                () = reloaded, if has_files => {}
            }
        }
    }
}

fn in_use(supplied: &Supplied, generated: &Rotating<Authority>) -> Rotating<Authority> {
    supplied.authority.clone().map_or_else(|| generated.clone(), Rotating::new)
}
