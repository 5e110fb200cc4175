//! Finds a request's tenant and user. The key that signed the credential decides the tenant, and nothing else does.

use std::sync::{Arc, Weak};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use dashmap::DashMap;
use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderValue, Method};
use jiff::Timestamp;

use super::Parsed;
use super::step::Stop;
use crate::api::{Cluster, health};
use crate::auth::credential::{Credential, Verified};
use crate::status::Status;
use crate::tenant::Registry;
use crate::user::User;

/// Checking a signature costs more than serving a request, so good tokens are remembered, up to this many.
const MAX_REMEMBERED_TOKENS: usize = 16_384;
/// How browsers, which cannot set headers on a WebSocket, send a token.
const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

pub struct Identified {
    pub cluster: Arc<Cluster>,
    pub user: Arc<User>,
    pub request: Parsed,
}

/// A credential with a good signature, and the tenant that signed it.
pub struct Signed {
    cluster: Weak<Cluster>,
    verified: Verified,
}

impl Signed {
    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.cluster.upgrade()
    }

    fn in_force(&self, now: Timestamp) -> Option<(Arc<Cluster>, Arc<User>)> {
        let cluster = self.cluster().filter(|cluster| !cluster.closed.is_cancelled())?;
        let user = self.verified.user(&cluster.store, now)?.clone();
        Some((cluster, user))
    }
}

/// The client certificate of a connection.
pub enum Peer {
    NoCertificate,
    Unknown,
    Signed(Signed),
}

pub struct Authenticator {
    registry: Arc<Registry>,
    tokens: DashMap<Box<str>, Signed>,
}

impl Authenticator {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { registry, tokens: DashMap::new() }
    }

    pub fn peer(&self, certificate: Option<&[u8]>) -> Peer {
        match certificate {
            None => Peer::NoCertificate,
            Some(der) => self.verify(Credential::Certificate(der)).map_or(Peer::Unknown, Peer::Signed),
        }
    }

    fn verify(&self, credential: Credential) -> Option<Signed> {
        let cluster = self.registry.by_key(&credential.signer()?)?;
        Some(Signed { verified: credential.verify(&cluster.keys)?, cluster: Arc::downgrade(&cluster) })
    }

    fn token(&self, token: &str, now: Timestamp) -> Option<(Arc<Cluster>, Arc<User>)> {
        if let Some(signed) = self.tokens.get(token) {
            return signed.in_force(now);
        }
        let signed = self.verify(Credential::Token(token))?;
        let identity = signed.in_force(now)?;
        if self.tokens.len() >= MAX_REMEMBERED_TOKENS {
            self.tokens.retain(|_, _| rand::random());
        }
        self.tokens.insert(token.into(), signed);
        Some(identity)
    }

    pub(super) fn identify(&self, peer: &Peer, mut request: Parsed) -> Result<Identified, Stop> {
        let now = Timestamp::now();
        let header = take_authorization(request.http.headers_mut());
        let token = header.as_ref().and_then(bearer_token);
        let by_certificate = if let Peer::Signed(signed) = peer { signed.in_force(now) } else { None };
        match (by_certificate, token.and_then(|token| self.token(token, now))) {
            (Some((one, _)), Some((other, _))) if one.uid != other.uid => {
                Err(Status::unauthorized("Unauthorized: the client certificate and the token are of different tenants")
                    .into())
            }
            (Some((cluster, user)), _) | (_, Some((cluster, user))) => Ok(Identified { cluster, user, request }),
            _ if token.is_some() || !matches!(peer, Peer::NoCertificate) => {
                Err(Status::unauthorized("Unauthorized").into())
            }
            _ => Err(anonymous(&request)),
        }
    }
}

/// With no credential there is no tenant, so only what is the same for all can be answered.
fn anonymous(request: &Parsed) -> Stop {
    match health::serve(&request.info).filter(|_| [Method::GET, Method::HEAD].contains(request.http.method())) {
        Some(response) => Stop::Answered(Box::new(response)),
        None => Stop::Refused(Status::unauthorized(
            "Unauthorized: the request has no client certificate and no bearer token; behind a proxy that ends TLS, use \
             a kubeconfig from `lodger tenant kubeconfig NAME --token`",
        )),
    }
}

/// Removes the token from the request, so that nothing further in can pass it on.
fn take_authorization(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let header = headers.remove(AUTHORIZATION);
    let Some(offered) = headers.get(SEC_WEBSOCKET_PROTOCOL).and_then(|offered| offered.to_str().ok()) else {
        return header;
    };
    let (tokens, protocols): (Vec<_>, Vec<_>) =
        offered.split(',').map(str::trim).partition(|name| name.starts_with(TOKEN_PROTOCOL));
    let Some(encoded) = tokens.first().and_then(|token| token.strip_prefix(TOKEN_PROTOCOL)) else { return header };
    let token = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
    headers.insert(SEC_WEBSOCKET_PROTOCOL, protocols.join(", ").parse().ok()?);
    HeaderValue::from_bytes(&[b"Bearer ", token.as_slice()].concat()).ok()
}

fn bearer_token(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
