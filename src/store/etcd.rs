//! A client for the etcd that replicas share. It asks one member at a time, and turns to the next when that one fails.

mod layout;
mod lease;
mod settings;
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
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

use self::layout::FORMAT;
pub use self::layout::Layout;
pub use self::lease::Lease;
pub use self::settings::EtcdSettings;
use self::wire::{
    Compare, Granted, Ignored, KeyRange, Number, RangeResponse, RequestOp, Transaction, TxnResponse, Watch,
};
use super::error::LogError;

const CALL_TIME: Duration = Duration::from_secs(5);
/// Short, so that a member that hangs does not use up the lease.
const RENEWAL_TIME: Duration = Duration::from_millis(1500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Etcd {
    pub layout: Layout,
    members: Vec<Channel>,
    current: AtomicUsize,
    lease_seconds: u16,
}

impl Etcd {
    /// Connects to a member, and writes this version's format number under the prefix or checks the one that is there.
    pub async fn connect(settings: &EtcdSettings) -> anyhow::Result<Arc<Self>> {
        let members = settings.endpoints.iter().map(|url| settings.channel(url)).collect::<Result<Vec<_>, _>>()?;
        ensure!(!members.is_empty(), "etcd has no endpoints");
        let layout = Layout(settings.prefix.clone());
        let etcd = Self { layout, members, current: AtomicUsize::new(0), lease_seconds: settings.lease_seconds };
        let key = etcd.layout.format();
        let mark = RequestOp::put(key.clone(), FORMAT.to_string());
        let mark = Transaction {
            otherwise: vec![RequestOp::read(KeyRange::one(key.clone()))],
            ..Transaction::only_if(Compare::changed_at(key.clone(), 0), vec![mark])
        };
        let marked = etcd.await_a_member(settings, mark).await;
        let marked = marked.with_context(|| format!("cannot use etcd at {}", settings.endpoints.join(", ")))?;
        for found in marked.entries(0).iter().map(|entry| String::from_utf8_lossy(&entry.value)) {
            ensure!(
                found == FORMAT.to_string(),
                "{key} in etcd says {found:?} and this Lodger reads format {FORMAT}; use a newer Lodger, or another etcd.prefix"
            );
        }
        Ok(Arc::new(etcd))
    }

    /// Tries every member, and keeps retrying while the error may be transient.
    async fn await_a_member(&self, settings: &EtcdSettings, first: Transaction) -> anyhow::Result<TxnResponse> {
        let (began, seconds) = (Instant::now(), settings.wait_seconds);
        let (mut tries, mut has_told) = (0, false);
        loop {
            let error = match self.transact(first.clone()).await {
                Ok(outcome) => return Ok(outcome),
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

    /// Runs a transaction. After an error, its outcome is unknown.
    pub async fn transact(&self, transaction: Transaction) -> Result<TxnResponse, LogError> {
        self.call("/etcdserverpb.KV/Txn", transaction, CALL_TIME).await
    }

    /// Compacts the history of etcd itself before a revision.
    pub async fn compact(&self, revision: i64) -> Result<(), LogError> {
        self.call("/etcdserverpb.KV/Compact", Number { value: revision }, CALL_TIME).await.map(|Ignored {}| ())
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
        self.call("/etcdserverpb.Lease/LeaseGrant", Number { value: self.lease_seconds.into() }, CALL_TIME).await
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
        self.on_a_member(time, |member| async move {
            let mut replies = open(member, method, stream::iter([message])).await?;
            let reply = replies.message().await?.ok_or_else(|| Status::unavailable("it sent no reply"))?;
            // Dropping a stream before its end would reset it.
            replies.trailers().await?;
            Ok(reply)
        })
        .await
    }

    async fn on_a_member<T, F: Future<Output = Result<T, Status>>>(
        &self,
        time: Duration,
        call: impl FnOnce(Channel) -> F,
    ) -> Result<T, LogError> {
        let turn = self.current.load(Ordering::Relaxed);
        let answer = tokio::time::timeout(time, call(self.members[turn % self.members.len()].clone())).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::unavailable(format!("no answer in {time:?}"))));
        answer.map_err(|status| classify(&status)).inspect_err(|error| {
            if matches!(error, LogError::Unavailable(_)) {
                let _ = self.current.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
            }
        })
    }
}

async fn open<Sent: Message + 'static, Reply: Message + Default + 'static>(
    member: Channel,
    method: &'static str,
    messages: impl futures::Stream<Item = Sent> + Send + 'static,
) -> Result<Streaming<Reply>, Status> {
    let mut grpc = Grpc::new(member).max_decoding_message_size(usize::MAX);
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

fn classify(status: &Status) -> LogError {
    let innermost = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
    let cause = innermost.map_or_else(|| status.message().to_owned(), ToString::to_string);
    match status.code() {
        Code::ResourceExhausted if cause.contains("space exceeded") => LogError::Full,
        Code::NotFound if cause.contains("lease not found") => LogError::NotOwner,
        Code::InvalidArgument | Code::OutOfRange | Code::PermissionDenied | Code::Unauthenticated => {
            LogError::Failed(cause)
        }
        _ => LogError::Unavailable(cause),
    }
}
