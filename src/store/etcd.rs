//! A client for the etcd that replicas share. It asks one member at a time, and turns to the next when that one fails.

mod format;
mod layout;
mod lease;
mod member;
mod pages;
mod settings;
mod space;
mod upkeep;
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

pub use self::layout::{FORMAT, Layout};
pub use self::lease::Lease;
use self::member::Member;
use self::pages::MOST_PAGE_BYTES;
pub use self::settings::EtcdSettings;
use self::space::{DEFAULT_QUOTA, Space};
use self::upkeep::Upkeep;
use self::wire::{Compact, Granted, Ignored, KeyRange, Number, RangeResponse, Transaction, TxnResponse, Watch};
use super::error::LogError;
use super::pressure::Pressure;

const CALL_TIME: Duration = Duration::from_secs(5);
/// Short, so that a member that hangs does not use up the lease.
const RENEWAL_TIME: Duration = Duration::from_millis(1500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const COMPACTION_TIME: Duration = Duration::from_secs(60);
/// How long a write waits for the space alarm to be cleared.
const ALARM_WAIT: Duration = Duration::from_secs(10);

pub struct Etcd {
    pub layout: Layout,
    members: Vec<Member>,
    current: AtomicUsize,
    lease_seconds: u16,
    format: AtomicU32,
    space: Arc<Space>,
    leaves_defragmenting: AtomicBool,
}

impl Etcd {
    /// Connects to a member, writes this version's format number under the prefix or checks the one that is there, and
    /// starts to look after etcd's size.
    pub async fn connect(settings: &EtcdSettings) -> anyhow::Result<Arc<Self>> {
        let member = |url: &String| settings.channel(url).map(|channel| Member { url: url.clone(), channel });
        let members = settings.endpoints.iter().map(member).collect::<Result<Vec<_>, _>>()?;
        ensure!(!members.is_empty(), "etcd has no endpoints");
        let etcd = Arc::new(Self {
            layout: Layout(settings.prefix.clone()),
            members,
            current: AtomicUsize::new(0),
            lease_seconds: settings.lease_seconds,
            format: AtomicU32::new(0),
            space: Arc::new(Space::new(DEFAULT_QUOTA)),
            leaves_defragmenting: AtomicBool::new(false),
        });
        tokio::spawn(Upkeep::new(settings).run(Arc::downgrade(&etcd), etcd.space.clone()));
        let format = etcd.await_a_member(settings).await;
        etcd.accept_format(&format.with_context(|| format!("cannot use etcd at {}", settings.endpoints.join(", ")))?)?;
        Ok(etcd)
    }

    pub fn pressure(&self) -> Pressure {
        self.space.pressure()
    }

    /// Says whether another replica defragments etcd, so that two never stall different members at once.
    pub fn leave_defragmenting(&self, to_another: bool) {
        self.leaves_defragmenting.store(to_another, Ordering::Relaxed);
    }

    /// Returns the stored format. It tries every member, and keeps retrying while the error may be transient.
    async fn await_a_member(&self, settings: &EtcdSettings) -> anyhow::Result<String> {
        let (began, seconds) = (Instant::now(), settings.wait_seconds);
        let (mut tries, mut has_told) = (0, false);
        loop {
            let error = match self.read_or_write_format().await {
                Ok(format) => return Ok(format),
                Err(error) => error,
            };
            tries += 1;
            if tries < self.members.len() {
                continue;
            }
            if !matches!(&error, LogError::Unavailable(cause) if !is_about_tls(cause)) {
                return Err(error.into());
            }
            ensure!(
                began.elapsed().as_secs() < seconds.into(),
                "{error}; gave up after {seconds} s (etcd.waitSeconds)"
            );
            if !std::mem::replace(&mut has_told, true) {
                tracing::warn!("waiting up to {seconds} s for {}: {error}", settings.endpoints.join(", "));
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    pub async fn read(&self, range: KeyRange) -> Result<RangeResponse, LogError> {
        self.call("/etcdserverpb.KV/Range", range, CALL_TIME).await
    }

    /// Runs a transaction. After an error, its outcome is unknown. One that raises the space alarm may run twice.
    pub async fn transact(&self, transaction: Transaction) -> Result<TxnResponse, LogError> {
        self.past_alarm(|| self.transact_once(transaction.clone())).await
    }

    async fn transact_once(&self, transaction: Transaction) -> Result<TxnResponse, LogError> {
        let bytes = transaction.encoded_len() as u64;
        self.call("/etcdserverpb.KV/Txn", transaction, CALL_TIME).await.inspect(|_| self.space.count_written(bytes))
    }

    /// Repeats a call that the space alarm refuses, for as long as it may take to clear the alarm.
    async fn past_alarm<T, F: Future<Output = Result<T, LogError>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, LogError> {
        let began = Instant::now();
        loop {
            match call().await {
                Err(LogError::Full) if began.elapsed() < ALARM_WAIT => self.space.needs_measuring.notify_one(),
                result => return result,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Compacts the history of etcd itself before a revision, unless that has been done. With `physical`, it waits
    /// until the old values have been removed.
    pub async fn compact(&self, revision: i64, physical: bool) -> Result<(), LogError> {
        match self.call("/etcdserverpb.KV/Compact", Compact { revision, physical }, COMPACTION_TIME).await {
            Err(error) if !is_compacted(&error) => Err(error),
            Ok(Ignored {}) | Err(_) => Ok(()),
        }
    }

    /// Calls `changed` when any of the ranges may have changed, until the watch breaks. It can miss changes.
    pub async fn watch(&self, ranges: Vec<KeyRange>, changed: impl Fn()) -> Result<(), LogError> {
        let watches = stream::iter(ranges).map(|range| Watch { range }).chain(stream::pending());
        let mut replies: Streaming<Ignored> =
            self.on_a_member(CALL_TIME, |member| open(member, "/etcdserverpb.Watch/Watch", watches)).await?;
        while replies.message().await.map_err(|status| classify(&status))?.is_some() {
            changed();
        }
        Ok(())
    }

    async fn grant(&self) -> Result<Granted, LogError> {
        let seconds = Number { value: self.lease_seconds.into() };
        self.past_alarm(|| self.call("/etcdserverpb.Lease/LeaseGrant", seconds.clone(), CALL_TIME)).await
    }

    /// Returns the seconds that the lease now has.
    async fn renew(&self, lease: i64) -> Result<i64, LogError> {
        let renewed = self.call("/etcdserverpb.Lease/LeaseKeepAlive", Number { value: lease }, RENEWAL_TIME).await;
        renewed.map(|Granted { seconds, .. }| seconds)
    }

    async fn revoke(&self, lease: i64) -> Result<(), LogError> {
        self.call("/etcdserverpb.Lease/LeaseRevoke", Number { value: lease }, CALL_TIME).await.map(|Ignored {}| ())
    }

    async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        message: impl Message + 'static,
        time: Duration,
    ) -> Result<Reply, LogError> {
        self.on_a_member(time, |member| unary(member, method, message)).await
    }

    async fn on_a_member<T, F: Future<Output = Result<T, Status>>>(
        &self,
        time: Duration,
        call: impl FnOnce(Channel) -> F,
    ) -> Result<T, LogError> {
        let turn = self.current.load(Ordering::Relaxed);
        let answer = within(time, call(self.members[turn % self.members.len()].channel.clone())).await;
        answer.map_err(|status| classify(&status)).inspect_err(|error| {
            if matches!(error, LogError::Unavailable(_)) {
                let _ = self.current.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
            }
        })
    }
}

async fn within<T>(time: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let answer = tokio::time::timeout(time, call).await;
    answer.unwrap_or_else(|_| Err(Status::unavailable(format!("no answer in {time:?}"))))
}

async fn unary<Reply: Message + Default + 'static>(
    member: Channel,
    method: &'static str,
    message: impl Message + 'static,
) -> Result<Reply, Status> {
    let mut replies = open(member, method, stream::iter([message])).await?;
    let reply = replies.message().await?.ok_or_else(|| Status::unavailable("it sent no reply"))?;
    // Dropping a stream before its end would reset it.
    replies.trailers().await?;
    Ok(reply)
}

async fn open<Sent: Message + 'static, Reply: Message + Default + 'static>(
    member: Channel,
    method: &'static str,
    messages: impl futures::Stream<Item = Sent> + Send + 'static,
) -> Result<Streaming<Reply>, Status> {
    let mut grpc = Grpc::new(member).max_decoding_message_size(MOST_PAGE_BYTES);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let mut request = Request::new(messages);
    // With this header, a member that has lost its leader fails at once.
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    Ok(grpc.streaming(request, PathAndQuery::from_static(method), ProstCodec::default()).await?.into_inner())
}

/// Recognizes a TLS failure by its text, since gRPC uses the same code for it as for a member that is down.
fn is_about_tls(cause: &str) -> bool {
    ["peer certificate", "fatal alert", "corrupt message"].iter().any(|sign| cause.contains(sign))
}

/// Whether etcd has compacted the revision that was asked for.
pub fn is_compacted(error: &LogError) -> bool {
    matches!(error, LogError::Failed(cause) if cause.contains("has been compacted"))
}

fn classify(status: &Status) -> LogError {
    let innermost = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
    let cause = innermost.map_or_else(|| status.message().to_owned(), ToString::to_string);
    match status.code() {
        Code::ResourceExhausted if cause.contains("space exceeded") => LogError::Full,
        Code::OutOfRange if cause.contains("message length too large") => LogError::TooLarge,
        Code::NotFound if cause.contains("lease not found") => LogError::NotOwner,
        Code::InvalidArgument | Code::OutOfRange | Code::PermissionDenied | Code::Unauthenticated => {
            LogError::Failed(cause)
        }
        _ => LogError::Unavailable(cause),
    }
}
