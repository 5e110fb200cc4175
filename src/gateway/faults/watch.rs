//! Cuts, delays or expires an open watch. A rule that is added while it is open counts it as a new match.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Sleep, sleep};

use super::draw;
use crate::cluster::TenantProfile;
use crate::cluster::fault_injector::{ActiveRule, ActiveRules, FaultTarget, InjectedFault};
use crate::cluster::settings::faults::Fault;
use crate::protocol::key_order;
use crate::protocol::reply::{self, BoxError, Response};
use crate::schema::protobuf;
use crate::status::Status;

/// How long a watch that is cut at once stays open, so that its client has got the reply's head.
const LEAST_LIFE: Duration = Duration::from_millis(10);

pub struct FaultyWatch {
    tenant: Arc<TenantProfile>,
    request: FaultTarget,
    /// The rules that have had their chance.
    seen: Arc<ActiveRules>,
    changed: Pin<Box<OwnedNotified>>,
    is_protobuf: bool,
    late_by: Option<Arc<ActiveRule>>,
    /// When it ends, and by which fault.
    timer: Option<Pin<Box<Sleep>>>,
    ending: Option<(Arc<ActiveRule>, Box<InjectedFault>)>,
}

impl FaultyWatch {
    pub fn new(
        tenant: Arc<TenantProfile>,
        request: FaultTarget,
        seen: Arc<ActiveRules>,
        changed: OwnedNotified,
    ) -> Self {
        Self {
            tenant,
            request,
            seen,
            changed: Box::pin(changed),
            is_protobuf: false,
            late_by: None,
            timer: None,
            ending: None,
        }
    }

    pub fn wrap(mut self, response: Response, drawn: Option<(Arc<ActiveRule>, InjectedFault)>) -> Response {
        self.is_protobuf = response.headers().get(CONTENT_TYPE).is_some_and(|own| own != reply::JSON);
        drawn.into_iter().for_each(|drawn| self.suffer(drawn));
        response.map(|body| {
            reply::streamed(futures::stream::unfold(Some((self, body.into_data_stream())), async |state| {
                let (mut watch, mut chunks) = state?;
                match watch.next(&mut chunks).await? {
                    (chunk, true) => Some((chunk, Some((watch, chunks)))),
                    (last, false) => Some((last, None)),
                }
            }))
        })
    }

    fn suffer(&mut self, (active, injected): (Arc<ActiveRule>, InjectedFault)) {
        match injected.fault {
            Fault::LateWatch => self.late_by = Some(active),
            Fault::CutWatch | Fault::ExpiredWatch => {
                self.timer =
                    Some(Box::pin(sleep(active.rule.delay.map_or(LEAST_LIFE, |delay| delay.0.max(LEAST_LIFE)))));
                self.ending = Some((active, Box::new(injected)));
            }
            _ => {}
        }
    }

    /// Ends the effects of rules that have gone, and gives the new ones their chance.
    fn follow_rules(&mut self) {
        self.changed.set(self.tenant.faults.changed());
        let (rules, has) = (Arc::clone(&self.tenant.faults.rules()), |all: &ActiveRules, one: &Arc<ActiveRule>| {
            all.iter().any(|own| Arc::ptr_eq(own, one))
        });
        self.late_by.take_if(|active| !has(&rules, active));
        if self.ending.take_if(|(active, _)| !has(&rules, active)).is_some() {
            self.timer = None;
        }
        let seen = std::mem::replace(&mut self.seen, rules.clone());
        let drawn = draw(&self.tenant, &rules, &self.request, |active| {
            active.rule.fault.is_of_streams() && !has(&seen, active)
        });
        drawn.into_iter().for_each(|drawn| self.suffer(drawn));
    }

    /// The next chunk, and whether more may follow.
    async fn next(
        &mut self,
        chunks: &mut (impl Stream<Item = Result<Bytes, BoxError>> + Unpin),
    ) -> Option<(Result<Bytes, BoxError>, bool)> {
        loop {
            // A watch that is to end at once gets no event first.
            let is_open = self.ending.as_ref().is_none_or(|(active, _)| active.rule.delay.is_some());
            tokio::select! {
                biased;
                () = &mut self.changed => self.follow_rules(),
                Some(()) = OptionFuture::from(self.timer.as_mut()) => return Some((self.end()?, false)),
                chunk = chunks.next(), if is_open => {
                    let chunk = chunk?;
                    if let Some(delay) = self.late_by.as_ref().and_then(|active| active.rule.delay) {
                        Box::pin(sleep(delay.0)).await;
                    }
                    return Some((chunk, true));
                }
            }
        }
    }

    fn end(&mut self) -> Option<Result<Bytes, BoxError>> {
        let (_, injected) = self.ending.take()?;
        let status = Status::expired(format_args!("too old resource version: {injected}")).to_value();
        Some(match injected.fault {
            Fault::CutWatch => Err(injected.to_string().into()),
            _ if self.is_protobuf => Ok(protobuf::watch_frame("ERROR", &protobuf::encode(&status)?).into()),
            _ => Ok(format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", key_order::text(&status)).into()),
        })
    }
}
