//! Keeps the default host's credential fresh. It is fetched again, from its plugin or its files, before it expires and
//! whenever the host rejects it.

use std::sync::Weak;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::transport::connect;
use super::{ClientState, plugin};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// The fraction of a credential's lifetime after which it is renewed.
const USED_FOR: f64 = 0.8;

/// Returns a new client, and when its credential expires. The client has its own connections, because a certificate is
/// presented only when a connection opens.
pub async fn log_in(config: &kube::Config) -> anyhow::Result<(kube::Client, Option<Timestamp>)> {
    let mut config = config.clone();
    let expiry = plugin::resolve(&mut config.auth_info).await?;
    Ok((connect(config)?, expiry))
}

/// Ends when the client is dropped. After a failure, the last credential stays in use.
pub async fn keep_renewing(
    state: Weak<ClientState>,
    config: kube::Config,
    mut expiry: Option<Timestamp>,
    mut rejections: watch::Receiver<()>,
) {
    let backoff =
        ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(SLOWEST_RETRY).without_max_times();
    let mut pauses = backoff.build();
    while let Some(pause) = pauses.next() {
        let began = Instant::now();
        let left = expiry.map(|expiry| Duration::try_from(expiry.duration_since(Timestamp::now())));
        let renew_in = match left {
            None => Duration::MAX,
            Some(Ok(left)) => left.mul_f64(USED_FOR).max(FIRST_RETRY),
            Some(Err(_)) => pause,
        };
        let rejected = async {
            sleep(pause).await;
            rejections.changed().await
        };
        let _ = timeout(renew_in, rejected).await;
        let Some(state) = state.upgrade() else { return };
        match log_in(&config).await {
            Ok((client, renewed)) => {
                expiry = renewed;
                // The new credential is for the same user, so subscribers are not told to check its rights again.
                state.client.send_if_modified(|own| {
                    *own = Ok(client);
                    false
                });
                rejections.mark_unchanged();
            }
            Err(error) => tracing::warn!("cannot renew the host kubeconfig's credential: {error:#}"),
        }
        if began.elapsed() > pause * 2 {
            pauses = backoff.build();
        }
    }
}
