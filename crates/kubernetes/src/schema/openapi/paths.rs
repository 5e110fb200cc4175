//! Writes routes as the `paths` of a document.

use std::collections::{BTreeMap, BTreeSet};

use http::StatusCode;
use serde_json::{Map, Value, json};

use super::Dialect;
use super::routes::PathOperation;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Parameter<'a> {
    name: &'a str,
    place: &'static str,
}

pub fn render(routes: &[PathOperation], dialect: Dialect) -> Map<String, Value> {
    let mut by_path: BTreeMap<&str, Vec<&PathOperation>> = BTreeMap::new();
    for route in routes {
        by_path.entry(&route.path).or_default().push(route);
    }
    by_path.into_iter().map(|(path, routes)| (path.to_owned(), path_item(&routes, dialect))).collect()
}

/// The parameters that all of a path's operations take are listed once, beside them.
fn path_item(routes: &[&PathOperation], dialect: Dialect) -> Value {
    let shared = routes.iter().map(|route| parameters(route)).reduce(|a, b| &a & &b).unwrap_or_default();
    let operations =
        routes.iter().map(|route| (route.method, operation(route, &(&parameters(route) - &shared), dialect)));
    let mut item: Value = operations.collect();
    if !shared.is_empty() {
        item["parameters"] = shared.iter().map(|shared| parameter(*shared, dialect)).collect();
    }
    item
}

fn parameters(route: &PathOperation) -> BTreeSet<Parameter<'_>> {
    let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_query = route.query.iter().map(|name| Parameter { name, place: "query" });
    in_path.map(|name| Parameter { name, place: "path" }).chain(in_query).collect()
}

fn parameter(Parameter { name, place }: Parameter, dialect: Dialect) -> Value {
    let ty = match name {
        "gracePeriodSeconds" | "limit" | "limitBytes" | "ports" | "sinceSeconds" | "tailLines" | "timeoutSeconds" => {
            "integer"
        }
        "allowWatchBookmarks"
        | "follow"
        | "force"
        | "ignoreStoreReadErrorWithClusterBreakingPotential"
        | "insecureSkipTLSVerifyBackend"
        | "orphanDependents"
        | "previous"
        | "sendInitialEvents"
        | "stderr"
        | "stdin"
        | "stdout"
        | "timestamps"
        | "tty"
        | "watch" => "boolean",
        _ => "string",
    };
    let mut parameter = match dialect {
        Dialect::V2 => json!({"name": name, "in": place, "type": ty, "uniqueItems": true}),
        Dialect::V3 => json!({"name": name, "in": place, "schema": {"type": ty, "uniqueItems": true}}),
    };
    if place == "path" {
        parameter["required"] = true.into();
    }
    parameter
}

fn operation(route: &PathOperation, own: &BTreeSet<Parameter>, dialect: Dialect) -> Value {
    let reply = route.reply.as_ref().map_or_else(|| json!({"type": "string"}), |name| dialect.reference(name));
    let mut responses = json!({"401": {"description": "Unauthorized"}});
    for code in route.codes {
        let mut response = payload(&reply, route.produces, dialect);
        response["description"] = StatusCode::from_u16(*code).ok().and_then(|code| code.canonical_reason()).into();
        responses[code.to_string()] = response;
    }
    let mut operation = json!({"operationId": route.id, "tags": [route.tag], "responses": responses});
    let mut parameters: Vec<_> = own.iter().map(|own| parameter(*own, dialect)).collect();

    if let Some(name) = &route.request {
        let mut body = payload(&dialect.reference(name), route.consumes, dialect);
        if route.method != "delete" {
            body["required"] = true.into();
        }
        if dialect == Dialect::V2 {
            body["name"] = "body".into();
            body["in"] = "body".into();
            parameters.insert(0, body);
        } else {
            operation["requestBody"] = body;
        }
    }
    if dialect == Dialect::V2 {
        operation["consumes"] = route.consumes.into();
        operation["produces"] = route.produces.into();
        operation["schemes"] = json!(["https"]);
    }
    if let Some((action, kind)) = &route.action {
        operation["x-kubernetes-action"] = (*action).into();
        operation["x-kubernetes-group-version-kind"] = kind.clone();
    }
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
    operation
}

fn payload(schema: &Value, media_types: &[&str], dialect: Dialect) -> Value {
    let payload = json!({"schema": schema});
    match dialect {
        Dialect::V2 => payload,
        Dialect::V3 => json!({"content": media_types.iter().map(|media| (*media, payload.clone())).collect::<Value>()}),
    }
}
