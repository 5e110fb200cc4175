//! Validates a webhook's client config, which names a URL or a Service.

use http::uri::Authority;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;

use crate::kinds::names;
use crate::kinds::optional::OptionalText;
use crate::schema::field::{Path, Report};

const FORM: &str = "; desired format: https://host[/path]";

pub fn check(client: &WebhookClientConfig, path: &Path, report: &mut Report) {
    match (&client.url, &client.service) {
        (Some(url), None) => check_url(url, &path.child("url"), report),
        (None, Some(service)) => {
            // Kubernetes reports a missing name as a missing namespace, and the other way round.
            check_service(&service.name, &service.namespace, service.port, &path.child("service"), report);
            report.check(&path.child("service.path"), service.path.text(), url_path);
        }
        _ => report.required(path, "exactly one of url or service is required"),
    }
}

pub fn check_service(namespace: &str, name: &str, port: Option<i32>, path: &Path, report: &mut Report) {
    report.require(&path.child("name"), name);
    report.require(&path.child("namespace"), namespace);
    for fault in port.into_iter().flat_map(names::port_number) {
        report.invalid(&path.child("port"), port, format!("port is not valid: {fault}"));
    }
}

/// Splits by hand: a URL parser would repair much of what has to be refused, such as `https:host`.
fn check_url(url: &str, path: &Path, report: &mut Report) {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", rest));
    let authority = rest.strip_prefix("//").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
    if url.contains(char::is_control) || !host.is_empty() && !is_host(host) {
        return report
            .required(path, format!("url must be a valid URL: parse {url:?}: invalid host or character{FORM}"));
    }
    let scheme = scheme.to_ascii_lowercase();
    let rules = [
        (scheme != "https", scheme.as_str(), format!("'https' is the only allowed URL scheme{FORM}")),
        (host.is_empty(), host, format!("host must be specified{FORM}")),
        (user.is_some(), user.unwrap_or_default(), "user information is not permitted in the URL".to_owned()),
        (!fragment.is_empty(), fragment, "fragments are not permitted in the URL".to_owned()),
        (!query.is_empty(), query, "query parameters are not permitted in the URL".to_owned()),
    ];
    for (_, part, rule) in rules.into_iter().filter(|(is_broken, ..)| *is_broken) {
        report.invalid(path, part, rule);
    }
}

fn is_host(text: &str) -> bool {
    text.parse::<Authority>().is_ok_and(|parsed| parsed.port().is_some() || parsed.host() == text.trim_end_matches(':'))
}

fn url_path(path: &str) -> Vec<String> {
    if matches!(path, "" | "/") {
        return Vec::new();
    }
    let mut steps = path.chars();
    let mut faults = Vec::new();
    if steps.next() != Some('/') {
        faults.push("must start with a '/'".to_owned());
    }
    let steps = steps.as_str();
    for (index, step) in steps.strip_suffix('/').unwrap_or(steps).split('/').enumerate() {
        if step.is_empty() {
            faults.push(format!("segment[{index}] may not be empty"));
        } else {
            faults.extend(names::dns_subdomain(step).iter().map(|fault| format!("segment[{index}]: {fault}")));
        }
        // A long path could otherwise produce an error for every other byte.
        if faults.len() >= 16 {
            break;
        }
    }
    faults
}
