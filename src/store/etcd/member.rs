//! One member of etcd, and the calls that concern its own database.

use std::time::Duration;

use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tonic::body::Body;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::wire::{Ignored, MemberStatus};
use super::{classify, unary, within};
use crate::store::error::LogError;

const STATUS_TIME: Duration = Duration::from_secs(1);
const DEFRAGMENT_TIME: Duration = Duration::from_secs(300);
const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";
const MOST_METRICS_BYTES: usize = 4 << 20;

pub(super) struct Member {
    pub url: String,
    pub channel: Channel,
}

impl Member {
    pub async fn status(&self) -> Result<MemberStatus, LogError> {
        let call = unary(self.channel.clone(), "/etcdserverpb.Maintenance/Status", Ignored {});
        within(STATUS_TIME, call).await.map_err(|status| classify(&status))
    }

    /// Rewrites the database without its free pages. The member serves nothing meanwhile.
    pub async fn defragment(&self) -> Result<(), LogError> {
        let call = unary(self.channel.clone(), "/etcdserverpb.Maintenance/Defragment", Ignored {});
        within(DEFRAGMENT_TIME, call).await.map(|Ignored {}| ()).map_err(|status| classify(&status))
    }

    /// Reads the quota from the metrics on the client port, the only place where etcd 3.5 shows it.
    pub async fn quota(&self) -> Option<u64> {
        let metrics = tokio::time::timeout(STATUS_TIME, self.metrics()).await.ok()??;
        let value = str::from_utf8(&metrics).ok()?.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC))?;
        // A negative number turns the quota off.
        value.parse::<f64>().ok().map(|bytes| if bytes > 0.0 { bytes as u64 } else { u64::MAX })
    }

    async fn metrics(&self) -> Option<bytes::Bytes> {
        let uri: Uri = format!("{}/metrics", self.url.trim_end_matches('/')).parse().ok()?;
        let request = Request::get(uri).body(Body::empty()).ok()?;
        // Without TLS, etcd takes all HTTP/2 for gRPC.
        let body = if self.url.starts_with("https://") {
            self.channel.clone().oneshot(request).await.ok()?.into_body()
        } else {
            Body::new(Client::builder(TokioExecutor::new()).build_http().request(request).await.ok()?.into_body())
        };
        Some(Limited::new(body, MOST_METRICS_BYTES).collect().await.ok()?.to_bytes())
    }
}
