//! Proxies a request to an aggregated API, with the user's identity in `X-Remote-*` headers.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::header::LOCATION;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::cluster::api_services::ApiService;
use crate::cluster::client_config::Error;
use crate::cluster::{Authorized, Cluster};
use crate::protocol::reply::{self, BoxError, Response};
use crate::protocol::{body, relay};
use crate::status::{Result, Status};
use crate::user::User;

pub(super) const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub async fn forward(request: Authorized, api_service: Arc<ApiService>) -> Result<Response> {
    api_service.require_available()?;
    let Authorized { cluster, user, mut http, guard, .. } = request;
    let from_client = hyper::upgrade::on(&mut http);
    let (head, bytes) = body::read(http).await?;
    let mut outgoing = http::Request::new(bytes);
    *outgoing.uri_mut() = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    (*outgoing.method_mut(), *outgoing.headers_mut()) = (head.method, relay::passed_on(&head.headers));
    let sent = cluster.closed.run_until_cancelled(send(&cluster, &api_service, &user, outgoing)).await;
    let mut response = sent
        .ok_or_else(|| api_service.unavailable("the tenant is closed"))?
        .map_err(|error| api_service.unavailable(error))?;
    let code = response.status();
    if code.is_redirection() && response.headers().contains_key(LOCATION) {
        return Err(Status::new(502, "", "the backend attempted to redirect this request, which is not permitted"));
    }
    let headers = relay::passed_on(response.headers());
    let mut relayed = Response::new(if code == StatusCode::SWITCHING_PROTOCOLS {
        let tunnel = relay::tunnel(from_client, hyper::upgrade::on(&mut response));
        tokio::spawn(guard.limit(tunnel));
        reply::full("")
    } else {
        let chunks = response.into_body().into_data_stream().map_err(BoxError::from);
        reply::streamed(chunks.take_until(guard.ended()))
    });
    (*relayed.status_mut(), *relayed.headers_mut()) = (code, headers);
    Ok(relayed)
}

pub(super) async fn send(
    cluster: &Arc<Cluster>,
    api_service: &ApiService,
    user: &User,
    mut request: http::Request<Bytes>,
) -> Result<http::Response<Incoming>, Error> {
    identify(request.headers_mut(), user)?;
    let route = api_service.client_config.route(cluster).await?;
    let keys = cluster.keys.load_full();
    Ok(cluster.installation.dialer.send(route, Some(keys.front_proxy_ca.oldest(Timestamp::now())), request).await?)
}

fn identify(headers: &mut HeaderMap, user: &User) -> Result<(), Error> {
    let mut add = |name: &str, text: &str| {
        // The server would trim surrounding spaces, and so see a different name.
        let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim() == text);
        let value = value.ok_or_else(|| Error::other(format_args!("{text:?} cannot be sent in a header")))?;
        headers.append(HeaderName::try_from(format!("x-remote-{name}")).map_err(Error::other)?, value);
        Ok::<_, Error>(())
    };
    add("user", &user.name)?;
    if !user.uid.is_empty() {
        add("uid", &user.uid)?;
    }
    user.groups.iter().try_for_each(|group| add("group", group))?;
    for (key, values) in &user.extra {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_NAMES));
        values.iter().try_for_each(|value| add(&name, value))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_header_would_alter_is_refused() {
        for name in ["a\r\nX-Remote-Group: system:masters", " admin"] {
            assert!(identify(&mut HeaderMap::new(), &User::authenticated(name, [])).is_err(), "{name:?}");
        }
    }
}
