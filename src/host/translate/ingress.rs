//! Ingresses.

use serde_json::{Value, json};

use super::{Context, pass_spec, refuse, values_at};
use crate::host::isolation::{ingress_names, metadata};
use crate::host::kind::Kind;
use crate::kinds::defaults;
use crate::schema::field::{Path, Report};
use crate::store::Key;

const NGINX: &str = "nginx.ingress.kubernetes.io/";
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const SECRET_ANNOTATIONS: [&str; 3] = ["auth-secret", "auth-tls-secret", "proxy-ssl-secret"];
/// Those that neither name an object or an address to dial, nor put text into the controller's configuration.
const PLAIN_ANNOTATIONS: [&str; 33] = [
    "affinity",
    "affinity-mode",
    "app-root",
    "auth-realm",
    "auth-secret-type",
    "auth-tls-verify-client",
    "auth-tls-verify-depth",
    "auth-type",
    "backend-protocol",
    "cors-allow-credentials",
    "cors-allow-headers",
    "cors-allow-methods",
    "cors-allow-origin",
    "denylist-source-range",
    "enable-cors",
    "force-ssl-redirect",
    "limit-connections",
    "limit-rps",
    "proxy-body-size",
    "proxy-buffer-size",
    "proxy-buffering",
    "proxy-connect-timeout",
    "proxy-read-timeout",
    "proxy-request-buffering",
    "proxy-send-timeout",
    "proxy-ssl-verify",
    "rewrite-target",
    "session-cookie-max-age",
    "session-cookie-name",
    "ssl-passthrough",
    "ssl-redirect",
    "use-regex",
    "whitelist-source-range",
];
/// How many ExternalNames may lead to one another.
const MAX_ALIASES: usize = 8;

fn annotations(ingress: &Value) -> impl Iterator<Item = (&String, &str)> {
    let all = defaults::get(ingress, "metadata.annotations").and_then(Value::as_object).into_iter().flatten();
    all.filter_map(|(key, value)| Some((key, value.as_str()?)))
}

/// The Secret that `name` or `namespace/name` means, if it is in the Ingress's namespace.
fn secret_in<'a>(namespace: &str, reference: &'a str) -> Option<&'a str> {
    reference.split_once('/').map_or(Some(reference), |(own, name)| (own == namespace).then_some(name))
}

pub fn references(ingress: &Value) -> Vec<(Kind, String)> {
    let namespace = defaults::text(ingress, "metadata.namespace");
    let annotated = annotations(ingress)
        .filter(|(key, _)| key.strip_prefix(NGINX).is_some_and(|key| SECRET_ANNOTATIONS.contains(&key)));
    let certificates = values_at(ingress, "spec.tls.secretName").into_iter().filter_map(Value::as_str);
    let names = annotated.filter_map(|(_, reference)| secret_in(namespace, reference)).chain(certificates);
    names.map(|name| (Kind::Secret, name.to_owned())).collect()
}

pub fn translate(context: &Context, ingress: &Value, copy: &mut Value, report: &mut Report) {
    pass_spec(ingress, copy, &["ingressClassName", "defaultBackend", "rules", "tls"], &[], report);
    context.rename(copy, "spec.tls.secretName");
    for place in ["spec.defaultBackend", "spec.rules.http.paths.backend"] {
        defaults::walk(copy, place, &mut |backend| match defaults::get_mut(backend, "service.name") {
            Some(name) => *name = service_behind(context, name.as_str().unwrap_or_default()),
            None => refuse(report, &Path::new(place).child("resource"), "a backend must be a Service"),
        });
    }
    for (key, value) in annotations(ingress) {
        let path = Path::new("metadata.annotations").key(key);
        let sent = match key.strip_prefix(NGINX) {
            None if key == CLASS_ANNOTATION => json!(value),
            None => continue,
            Some(short) if PLAIN_ANNOTATIONS.contains(&short) => {
                check_text(value, "{}", &path, report);
                json!(value)
            }
            Some(short)
                if !SECRET_ANNOTATIONS.contains(&short)
                    && metadata::is_allowed(&context.isolation.annotations, key) =>
            {
                continue;
            }
            Some(short) => match secret_in(context.namespace, value).filter(|_| SECRET_ANNOTATIONS.contains(&short)) {
                Some(name) => json!(format!("{}/{}", context.home, context.tenant.object(context.namespace, name, ""))),
                None => {
                    refuse(report, &path, "it could reach what is not this namespace's");
                    continue;
                }
            },
        };
        defaults::merge(copy, "metadata.annotations", [(key.clone(), sent)]);
    }
    for path in values_at(ingress, "spec.rules.http.paths.path") {
        check_text(path.as_str().unwrap_or_default(), " ", &Path::new("spec.rules.http.paths.path"), report);
    }
    metadata::pass(&context.isolation, ingress, copy);
    ingress_names::confine(&context.isolation, copy, report);
}

/// Controllers write such text into their configuration, where it must not end a string or a directive.
fn check_text(text: &str, also_refused: &str, path: &Path, report: &mut Report) {
    let is_refused = |c: &char| c.is_control() || "\";#".contains(*c) || also_refused.contains(*c);
    if let Some(refused) = text.chars().find(is_refused).or(text.ends_with('\\').then_some('\\')) {
        refuse(report, path, &format!("{refused:?} could break out of the ingress controller's configuration"));
    }
}

/// Whether an annotation on the host's Ingress is one that a translation may have put there.
pub fn is_passed_annotation(key: &str) -> bool {
    key == CLASS_ANNOTATION
        || key
            .strip_prefix(NGINX)
            .is_some_and(|key| PLAIN_ANNOTATIONS.contains(&key) || SECRET_ANNOTATIONS.contains(&key))
}

/// The host name of a Service, or of the one in the tenant that it is an ExternalName for.
fn service_behind(context: &Context, name: &str) -> Value {
    let alias_of = |key: &Key| {
        let service: Value = context.store.peek(key)?.view().ok()?;
        let target = Some(defaults::text(&service, "spec.externalName"))
            .filter(|_| service["spec"]["type"] == "ExternalName")?;
        let (name, namespace) = target.trim_end_matches('.').strip_suffix(".svc.cluster.local")?.split_once('.')?;
        Some(Key::new("services", namespace, name))
    };
    let first = Key::new("services", context.namespace, name);
    let last = std::iter::successors(Some(first.clone()), alias_of).take(MAX_ALIASES).last().unwrap_or(first);
    json!(context.tenant.object(last.namespace(), last.name(), ""))
}
