//! Indents errors and discovery documents for those who get indented objects too.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::Either;

use crate::protocol::reply::{self, Response};
use crate::protocol::request::Query;
use crate::protocol::{key_order, media};

#[derive(Clone, Copy)]
pub enum Indent {
    Nothing,
    Errors,
    Everything,
}

impl Indent {
    pub fn of<B>(request: &http::Request<B>) -> Self {
        let query = request.uri().query().filter(|query| query.contains("pretty"));
        if !media::wants_pretty(request.headers(), query.and_then(|query| Query::parse(query).option("pretty"))) {
            return Self::Nothing;
        }
        match Vec::from_iter(request.uri().path().trim_matches('/').split('/'))[..] {
            ["api"] | ["api", _] | ["apis"] | ["apis", _] | ["apis", _, _] => Self::Everything,
            _ => Self::Errors,
        }
    }

    pub fn apply(self, mut response: Response) -> Response {
        let is_wanted = match self {
            Self::Nothing => false,
            Self::Errors => response.status().as_u16() >= 400,
            Self::Everything => true,
        };
        let is_json = || {
            response.headers().get(CONTENT_TYPE).is_some_and(|own| own.as_bytes().starts_with(reply::JSON.as_bytes()))
        };
        if is_wanted
            && is_json()
            && !response.headers().contains_key(CONTENT_ENCODING)
            && let Either::Left(whole) = response.body()
            && let Some(indented) = whole.clone().into_inner().and_then(|json| key_order::indented(&json))
        {
            response.headers_mut().remove(CONTENT_LENGTH);
            *response.body_mut() = reply::full(indented);
        }
        response
    }
}
