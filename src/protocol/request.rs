//! Parses a request's method, path and query once, for authorization, deadlines and routing to share.

use std::time::Duration;

use compact_str::CompactString;
use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use tokio::time::Instant;

use crate::auth::rbac::Access;
use crate::schema::selector::FieldSelector;
use crate::status::{Result, Status};

pub const ORDINARY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    Other,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Other => "",
        }
    }
}

/// The parts of a path under `/api` or `/apis` that names a resource. Those that it leaves out are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub group: CompactString,
    pub version: CompactString,
    pub namespace: CompactString,
    pub resource: CompactString,
    pub name: CompactString,
    pub subresource: CompactString,
    /// What follows the subresource, from its slash on, still percent-encoded.
    pub rest: CompactString,
}

impl Target {
    const EMPTY: CompactString = CompactString::const_new("");
    pub(crate) const NONE: Self = Self {
        group: Self::EMPTY,
        version: Self::EMPTY,
        namespace: Self::EMPTY,
        resource: Self::EMPTY,
        name: Self::EMPTY,
        subresource: Self::EMPTY,
        rest: Self::EMPTY,
    };

    /// The target, and whether the path is in the old `/watch/` form.
    fn parse(path: &str) -> Result<Option<(Self, bool)>> {
        let all: Vec<_> = path.strip_prefix('/').unwrap_or(path).split('/').collect();
        let (group, version, parts) = match all.as_slice() {
            ["api", version, parts @ ..] => (&"", version, parts),
            ["apis", group, version, parts @ ..] if !group.is_empty() => (group, version, parts),
            _ => return Ok(None),
        };
        let (watch, parts) = match parts {
            [] | [""] => return Ok(None),
            ["watch", parts @ ..] if !parts.is_empty() => (true, parts),
            parts => (false, parts),
        };
        let (namespace, parts) = match parts {
            ["namespaces", _, "" | "status" | "finalize", ..] => ("", parts),
            ["namespaces", namespace, parts @ ..] if !parts.is_empty() => (*namespace, parts),
            parts => ("", parts),
        };
        let part = |at: usize| segment(parts.get(at).unwrap_or(&""));
        let target = Self {
            group: segment(group)?,
            version: segment(version)?,
            namespace: segment(namespace)?,
            resource: part(0)?,
            name: part(1)?,
            subresource: part(2)?,
            rest: parts.iter().skip(3).flat_map(|part| ["/", part]).collect(),
        };
        Ok(Some((target, watch)))
    }
}

fn segment(encoded: &str) -> Result<CompactString> {
    if encoded.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(encoded.into());
    }
    let decoded = percent_decode_str(encoded).decode_utf8_lossy();
    match crate::schema::names::path_segment(&decoded).first() {
        None => Ok(decoded.into()),
        Some(fault) => Err(Status::bad_request(format_args!("invalid path segment {decoded:?}: {fault}"))),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Query(Vec<(CompactString, CompactString)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    /// The first value, or `""`.
    pub fn text(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    /// Any value but `0` and `false` is true.
    pub fn option(&self, key: &str) -> Option<bool> {
        self.all(key).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn flag(&self, key: &str) -> bool {
        self.option(key) == Some(true)
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        let invalid = |value| Status::bad_request(format_args!("{key} must be a whole number, not {value:?}"));
        self.all(key).next().map(|value| value.parse().map_err(|_| invalid(value))).transpose()
    }
}

#[derive(Clone, Debug)]
pub struct RequestInfo {
    pub path: CompactString,
    pub query: Query,
    pub verb: Verb,
    /// Absent for discovery, health checks and other paths that name no resource.
    pub target: Option<Target>,
    /// When the reply must have begun. Absent for long-running requests.
    pub deadline: Option<Instant>,
    /// The name that a list or watch is narrowed to by its field selector, which RBAC's `resourceNames` can allow.
    selected_name: CompactString,
}

impl RequestInfo {
    pub fn parse(method: &Method, uri: &Uri) -> Result<Self> {
        let query = Query::parse(uri.query().unwrap_or_default());
        let (target, watch_path) = Target::parse(uri.path())?.unzip();
        let collection = target.as_ref().is_some_and(|target| target.name.is_empty());
        let verb = match *method {
            Method::GET if watch_path == Some(true) || (collection && query.flag("watch")) => Verb::Watch,
            _ if watch_path == Some(true) => Verb::Other,
            Method::GET | Method::HEAD if collection => Verb::List,
            Method::GET | Method::HEAD => Verb::Get,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if collection => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ => Verb::Other,
        };
        let selector =
            matches!(verb, Verb::List | Verb::Watch).then(|| query.text("fieldSelector").parse::<FieldSelector>());
        let selected_name =
            selector.and_then(|selector| Some(selector.ok()?.exact("metadata.name")?.into())).unwrap_or_default();
        let mut info = Self { path: uri.path().into(), query, verb, target, deadline: None, selected_name };
        if !info.is_long_running() {
            info.deadline = Some(Instant::now() + timeout(info.query.text("timeout"))?);
        }
        Ok(info)
    }

    /// Whether the response may take any time to begin and to end. An upgrade does not count: its deadline ends with
    /// its 101 response.
    fn is_long_running(&self) -> bool {
        self.verb == Verb::Watch
            || self.target.as_ref().is_some_and(|target| match target.subresource.as_str() {
                "log" => self.query.flag("follow"),
                other => other == "proxy",
            })
    }

    pub fn access(&self, method: &Method) -> Access<'_> {
        let Some(target) = &self.target else {
            let verb = match *method {
                Method::POST => "post",
                Method::PUT => "put",
                Method::HEAD => "head",
                Method::OPTIONS => "options",
                _ => self.verb.as_str(),
            };
            return Access { verb, path: Some(&self.path), ..Access::default() };
        };
        let is_namespace = target.resource == "namespaces" && target.namespace.is_empty();
        Access {
            verb: self.verb.as_str(),
            group: &target.group,
            resource: &target.resource,
            subresource: &target.subresource,
            // A Namespace counts as being in itself, so that a RoleBinding there can allow reading it.
            namespace: if is_namespace { &target.name } else { &target.namespace },
            name: if target.name.is_empty() { &self.selected_name } else { &target.name },
            path: None,
        }
    }
}

/// A client can shorten the time that it is given, but not lengthen it.
fn timeout(asked: &str) -> Result<Duration> {
    if asked.is_empty() || asked == "0" {
        return Ok(ORDINARY_TIMEOUT);
    }
    let asked: jiff::SignedDuration = asked.parse().map_err(|_| {
        Status::bad_request(format_args!(
            "invalid timeout specified in the request URL - {asked:?} is not a duration like 30s"
        ))
    })?;
    Ok(if asked.is_positive() { asked.unsigned_abs().min(ORDINARY_TIMEOUT) } else { ORDINARY_TIMEOUT })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<RequestInfo> {
        let (method, uri) = line.split_once(' ').unwrap();
        RequestInfo::parse(&method.parse().unwrap(), &uri.parse().unwrap())
    }

    #[test]
    fn a_request_asks_for_the_right_access() {
        for (line, expected, long_running) in [
            ("GET /api/v1/pods", "list//pods///", false),
            ("GET /api/v1/namespaces/a/pods/", "list//pods//a/", false),
            ("GET /api/v1/pods?watch=1&fieldSelector=metadata.name%3Dx", "watch//pods///x", true),
            ("GET /api/v1/pods?watch=false", "list//pods///", false),
            ("GET /api/v1/watch/namespaces/a/pods/x", "watch//pods//a/x", true),
            ("GET /api/v1/namespaces/a/pods/x?watch=true", "get//pods//a/x", false),
            ("GET /api/v1/namespaces/a", "get//namespaces//a/a", false),
            ("PUT /api/v1/namespaces/a/finalize", "update//namespaces/finalize/a/a", false),
            ("DELETE /apis/apps/v1/namespaces/a/deployments", "deletecollection/apps/deployments//a/", false),
            ("GET /api/v1/namespaces/a/pods/x/log", "get//pods/log/a/x", false),
            ("GET /api/v1/namespaces/a/pods/x/log?follow=true", "get//pods/log/a/x", true),
            ("POST /api/v1/namespaces/a/services/x:80/proxy/a/b", "create//services/proxy/a/x:80", true),
            (
                "GET /apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab",
                "get/rbac.authorization.k8s.io/clusterroles///a:b",
                false,
            ),
        ] {
            let info = parse(line).unwrap();
            let Access { verb, group, resource, subresource, namespace, name, .. } = info.access(&Method::GET);
            assert_eq!([verb, group, resource, subresource, namespace, name].join("/"), expected, "{line}");
            assert_eq!(info.deadline.is_none(), long_running, "{line}");
        }
    }

    #[test]
    fn discovery_paths_name_no_resource() {
        for line in
            ["GET /", "GET /api", "GET /api/v1/", "GET /apis/apps", "GET /apis/apps/v1", "GET /openapi/v3/api/v1"]
        {
            assert_eq!(parse(line).unwrap().target, None, "{line}");
        }
    }

    #[test]
    fn a_name_cannot_hide_a_path() {
        for name in ["..", "%2e%2e", "a%2Fb", "a%252Fb"] {
            assert_eq!(parse(&format!("GET /api/v1/namespaces/a/pods/{name}/log")).unwrap_err().code, 400);
        }
    }
}
