//! ingress-nginx's annotations.
//!
//! The controller writes them into one configuration for the whole host. A value on which `nginx -t` fails stops every
//! later change of anyone's, and a large buffer is memory that all share. So each annotation has a form.

use std::collections::BTreeMap;

use super::form::Form;
use super::form::Form::*;
use super::form::{KIB, MIB, Pattern, bytes, is_true, number, size};
use crate::host::translate::refuse;
use crate::schema::field::{Path, Report};

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";

const BUFFER_SIZE: &str = "proxy-buffer-size";
const BUFFERS: &str = "proxy-buffers-number";
const BUSY_SIZE: &str = "proxy-busy-buffers-size";
const DEFAULT_BUFFER_SIZE: u64 = 4 * KIB;
const DEFAULT_BUFFERS: u64 = 4;
const MOST_BUFFER_SIZE: u64 = MIB;
/// For one request.
const MOST_IN_BUFFERS: u64 = 8 * MIB;
const MOST_INT: u32 = i32::MAX.unsigned_abs();

/// What neither ends a parameter nor begins a variable, a comment or a block.
macro_rules! url_character {
    () => {
        "[A-Za-z0-9._~/:?&=%+,@*!-]"
    };
}

static WORD: Pattern = Pattern::new("letters, digits and any of ._~/:-", "[A-Za-z0-9._~/:-]+");
static KEY: Pattern = Pattern::new("text such as $host$request_uri", "[A-Za-z0-9_-]+");
static TARGET: Pattern = Pattern::new("a path or a URL, with no space or quote", concat!(url_character!(), "+"));
static PATH: Pattern = Pattern::new("a path from /, with no space or quote", concat!("/", url_character!(), "*"));
static URL: Pattern =
    Pattern::new("an http or https URL, with no space or quote", concat!("https?://", url_character!(), "+"));
static PAGE: Pattern = Pattern::new("a path from /, or a URL", concat!("(/|https?://)", url_character!(), "*"));
/// nginx reads what begins with `~` as a regular expression.
static REDIRECT: Pattern =
    Pattern::new("off, default, a path or a URL", concat!("[A-Za-z0-9/]", url_character!(), "*"));
static REPLACEMENT: Pattern = Pattern::new(
    "off, or what to replace and its replacement, with a space between",
    concat!("off|[A-Za-z0-9/.]", url_character!(), "* ", url_character!(), "+"),
);
static AUTHORITY: Pattern = Pattern::new("a host name, with or without a port", "[A-Za-z0-9._-]+(:[0-9x]+)?");
static HOST_NAMES: Pattern =
    Pattern::new("host names with commas between", r"((\*\.)?[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*\.?( ?, ?|$))+");
static REALM: Pattern =
    Pattern::new(r#"text without any of "$\;#{}"#, r#"[^"$\\;#{}\p{C}\p{Z}]+( [^"$\\;#{}\p{C}\p{Z}]+)*"#);
static HEADERS: Pattern = Pattern::new("names with commas between", r"(([A-Za-z0-9_-]+|\*)( ?, ?|$))+");
/// A longer name does not fit into a bucket of nginx's hash of the headers that it sets.
static SET_HEADERS: Pattern =
    Pattern::new("up to 32 names of up to 46 characters, with commas between", "([A-Za-z0-9_-]{1,46}( ?, ?|$)){1,32}");
static PROTOCOL: Pattern =
    Pattern::new("HTTP, HTTPS, AUTO_HTTP, GRPC, GRPCS or FCGI", "(?i-u:https?|auto_http|grpcs?|fcgi)");
static SAME_SITE: Pattern = Pattern::new("None, Lax or Strict", "(?i-u:none|lax|strict)");
static TLS_VERSIONS: Pattern = Pattern::new("TLSv1.2, TLSv1.3, or both with a space between", r"(TLSv1\.[23]( |$))+");
static ERROR_CODES: Pattern = Pattern::new(
    "status codes from 400 to 599 other than 499, with commas between",
    "((4[0-8][0-9]|49[0-8]|5[0-9][0-9])( ?, ?|$))+",
);
static RETRY_CASES: Pattern = Pattern::new(
    "off, or any of error, timeout, invalid_header, non_idempotent and http_CODE for 403, 404, 429, 500, 502, 503 and \
     504, with spaces between",
    "off|((error|timeout|invalid_header|non_idempotent|http_(403|404|429|500|502|503|504))( |$))+",
);
static CACHE_TIMES: Pattern = Pattern::new(
    "status codes and a time, such as 200 202 10m, with commas between several",
    "(([1-5][0-9][0-9] )*[0-9]{1,6}(ms|s|m|h|d)( ?, ?|$))+",
);

/// The annotations that name no object, make the controller dial no address, and affect only the tenant's own routes.
pub static HARMLESS: &[(&str, Form)] = &[
    ("affinity", OneOf(&["cookie"])),
    ("affinity-canary-behavior", OneOf(&["sticky", "legacy"])),
    ("affinity-mode", OneOf(&["balanced", "persistent"])),
    ("allowlist-source-range", Ranges),
    ("app-root", Template(&PATH)),
    ("auth-always-set-cookie", Boolean),
    ("auth-cache-duration", Text(&CACHE_TIMES)),
    ("auth-cache-key", Template(&KEY)),
    ("auth-method", OneOf(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"])),
    ("auth-realm", Text(&REALM)),
    ("auth-request-redirect", Template(&TARGET)),
    ("auth-response-headers", Text(&SET_HEADERS)),
    ("auth-secret-type", OneOf(&["auth-file", "auth-map"])),
    ("auth-signin", SignIn(&PAGE)),
    ("auth-signin-redirect-param", Text(&WORD)),
    ("auth-tls-error-page", Template(&PAGE)),
    ("auth-tls-match-cn", Regex("CN=")),
    ("auth-tls-pass-certificate-to-upstream", Boolean),
    ("auth-tls-verify-client", OneOf(&["on", "off", "optional", "optional_no_ca"])),
    ("auth-tls-verify-depth", Number(0, 100)),
    ("auth-type", OneOf(&["basic", "digest"])),
    ("backend-protocol", Text(&PROTOCOL)),
    ("canary", Boolean),
    ("canary-by-cookie", Text(&WORD)),
    ("canary-by-header", Text(&WORD)),
    ("canary-by-header-pattern", Regex("")),
    ("canary-by-header-value", Text(&WORD)),
    ("canary-weight", Number(0, MOST_INT)),
    ("canary-weight-total", Number(1, MOST_INT)),
    ("client-body-buffer-size", BufferSize(512, 16 * MIB)),
    ("connection-proxy-header", OneOf(&["close", "keep-alive"])),
    ("cors-allow-credentials", Boolean),
    ("cors-allow-headers", Text(&HEADERS)),
    ("cors-allow-methods", Text(&HEADERS)),
    ("cors-allow-origin", Origins),
    ("cors-expose-headers", Text(&HEADERS)),
    ("cors-max-age", Number(0, MOST_INT)),
    ("custom-http-errors", Text(&ERROR_CODES)),
    ("denylist-source-range", Ranges),
    ("disable-proxy-intercept-errors", Boolean),
    ("enable-access-log", Boolean),
    ("enable-cors", Boolean),
    ("enable-rewrite-log", Boolean),
    ("fastcgi-index", Text(&WORD)),
    ("force-ssl-redirect", Boolean),
    ("from-to-www-redirect", Boolean),
    ("http2-push-preload", Boolean),
    ("limit-allowlist", Ranges),
    ("limit-burst-multiplier", Number(1, 1000)),
    ("limit-connections", Number(0, 65535)),
    ("limit-rate", Number(0, MOST_INT)),
    ("limit-rate-after", Number(0, MOST_INT)),
    ("limit-rpm", Number(0, 1_000_000)),
    ("limit-rps", Number(0, 1_000_000)),
    ("limit-whitelist", Ranges),
    ("load-balance", OneOf(&["round_robin", "ewma"])),
    ("mirror-request-body", OneOf(&["on", "off"])),
    ("opentelemetry-operation-name", Text(&WORD)),
    ("permanent-redirect", Template(&URL)),
    ("permanent-redirect-code", Number(300, 308)),
    ("preserve-trailing-slash", Boolean),
    ("proxy-body-size", BodySize),
    (BUFFER_SIZE, BufferSize(KIB, MOST_BUFFER_SIZE)),
    ("proxy-buffering", OneOf(&["on", "off"])),
    // One is never busy, and by default two are.
    (BUFFERS, Number(3, 256)),
    (BUSY_SIZE, BufferSize(KIB, MOST_IN_BUFFERS)),
    ("proxy-connect-timeout", Number(0, MOST_INT)),
    ("proxy-cookie-domain", Template(&REPLACEMENT)),
    ("proxy-cookie-path", Template(&REPLACEMENT)),
    ("proxy-http-version", OneOf(&["1.0", "1.1"])),
    // nginx wants it to hold a buffer.
    ("proxy-max-temp-file-size", FileSize(MOST_BUFFER_SIZE)),
    ("proxy-next-upstream", Text(&RETRY_CASES)),
    ("proxy-next-upstream-timeout", Number(0, MOST_INT)),
    ("proxy-next-upstream-tries", Number(0, 100)),
    ("proxy-read-timeout", Number(0, MOST_INT)),
    ("proxy-redirect-from", Template(&REDIRECT)),
    ("proxy-redirect-to", Template(&REDIRECT)),
    ("proxy-request-buffering", OneOf(&["on", "off"])),
    ("proxy-send-timeout", Number(0, MOST_INT)),
    ("proxy-ssl-ciphers", Ciphers),
    ("proxy-ssl-name", Template(&AUTHORITY)),
    ("proxy-ssl-protocols", Text(&TLS_VERSIONS)),
    ("proxy-ssl-server-name", OneOf(&["on", "off"])),
    ("proxy-ssl-verify", OneOf(&["on", "off"])),
    ("proxy-ssl-verify-depth", Number(0, 100)),
    ("relative-redirects", Boolean),
    ("rewrite-target", Template(&TARGET)),
    ("satisfy", OneOf(&["any", "all"])),
    ("server-alias", Text(&HOST_NAMES)),
    ("service-upstream", Boolean),
    ("session-cookie-change-on-failure", Boolean),
    ("session-cookie-conditional-samesite-none", Boolean),
    ("session-cookie-domain", Text(&WORD)),
    ("session-cookie-expires", Number(0, MOST_INT)),
    ("session-cookie-max-age", Number(0, MOST_INT)),
    ("session-cookie-name", Text(&WORD)),
    ("session-cookie-path", Text(&PATH)),
    ("session-cookie-samesite", Text(&SAME_SITE)),
    ("session-cookie-secure", Boolean),
    ("ssl-ciphers", Ciphers),
    ("ssl-passthrough", Boolean),
    ("ssl-prefer-server-ciphers", Boolean),
    ("ssl-redirect", Boolean),
    ("temporal-redirect", Template(&URL)),
    ("temporal-redirect-code", Number(300, 307)),
    ("upstream-hash-by", Template(&KEY)),
    ("upstream-hash-by-subset", Boolean),
    ("upstream-hash-by-subset-size", Number(1, 100)),
    ("upstream-vhost", Template(&AUTHORITY)),
    ("use-port-in-redirects", Boolean),
    ("use-regex", Boolean),
    ("whitelist-source-range", Ranges),
    ("x-forwarded-prefix", Template(&TARGET)),
];

/// The annotations that make the controller dial an address, load a module, or skip a check of the operator's. They are
/// sent to the host only if `isolation.annotations` lists them.
pub static WHEN_LISTED: &[(&str, Form)] = &[
    ("auth-url", Template(&URL)),
    ("enable-global-auth", Boolean),
    ("enable-modsecurity", Boolean),
    ("enable-opentelemetry", Boolean),
    ("enable-owasp-core-rules", Boolean),
    ("mirror-host", Template(&AUTHORITY)),
    ("mirror-target", Template(&URL)),
    ("modsecurity-transaction-id", Template(&KEY)),
    ("opentelemetry-trust-incoming-span", Boolean),
];

fn form_in(table: &'static [(&str, Form)], name: &str) -> Option<&'static Form> {
    table.iter().find(|(own, _)| *own == name).map(|(_, form)| form)
}

pub fn is_harmless(name: &str) -> bool {
    form_in(HARMLESS, name).is_some()
}

pub fn path_of(name: &str) -> Path {
    Path::new("metadata.annotations").key(&format!("{PREFIX}{name}"))
}

/// The harmless annotations of an Ingress as they go to the host, by their names without [`PREFIX`].
#[derive(Default)]
pub struct Annotations(BTreeMap<String, String>);

impl Annotations {
    /// Takes annotations by their names without [`PREFIX`], and refuses what may not go to the host. Those that only
    /// `is_listed` allows are checked, and left to the caller.
    ///
    /// A refusal of what `is_stored` already would take a serving Ingress off the host. So such a flag, number or size
    /// is sent to the host empty, and the controller takes its default, as it does for a value that it cannot read.
    pub fn check<'a>(
        all: impl Iterator<Item = (&'a str, &'a str)>,
        is_listed: impl Fn(&str) -> bool,
        is_stored: impl Fn(&str, &str) -> bool,
        report: &mut Report,
    ) -> Self {
        let mut passed = Self::default();
        for (name, value) in all {
            let mut fits = |form: &Form, value: &str| {
                // The controller reads an empty value as none.
                let fits = value.is_empty() || form.accepts(value);
                if !fits {
                    refuse(report, &path_of(name), &format!("it must be {form}"));
                }
                fits
            };
            if let Some(form) = form_in(HARMLESS, name) {
                // YAML's block scalars leave line breaks in a value.
                let mut sent = value.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
                if form.has_safe_default() && is_stored(name, value) && !form.accepts(&sent) {
                    sent.clear();
                }
                if fits(form, &sent) {
                    passed.0.insert(name.to_owned(), sent);
                }
            } else if !is_listed(name) {
                let why = "it is not known to be harmless to others; the operator can list it in isolation.annotations";
                refuse(report, &path_of(name), why);
            } else if let Some(form) = form_in(WHEN_LISTED, name) {
                fits(form, value.trim_ascii());
            }
        }
        passed.settle_buffers(report);
        passed.check_redirect(report);
        passed
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn entries(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.as_str()))
    }

    /// Whether they have the controller take this path of their Ingress for a regular expression.
    pub fn make_a_regex_of(&self, path: &str) -> bool {
        self.get("use-regex").is_some_and(is_true) || self.get("rewrite-target").is_some_and(|target| target != path)
    }

    /// nginx validates the three buffer settings against each other, and the controller's defaults for them are not
    /// known here. So if either size is set, all three are sent.
    fn settle_buffers(&mut self, report: &mut Report) {
        let (one, busy) = (self.get(BUFFER_SIZE).and_then(bytes), self.get(BUSY_SIZE).and_then(bytes));
        if one.or(busy).is_none() {
            return;
        }
        let (one, count) =
            (one.unwrap_or(DEFAULT_BUFFER_SIZE), self.get(BUFFERS).and_then(number).unwrap_or(DEFAULT_BUFFERS));
        let (busy, most_busy) = (busy.unwrap_or(2 * one), (count - 1) * one);
        if count * one > MOST_IN_BUFFERS {
            let why = format!("times {BUFFER_SIZE}, it must be at most {}", size(MOST_IN_BUFFERS));
            refuse(report, &path_of(BUFFERS), &why);
        }
        if !(one..=most_busy).contains(&busy) {
            let (least, most) = (size(one), size(most_busy));
            let why = format!("it must be from {least} to {most}: from one {BUFFER_SIZE} to all buffers but one");
            refuse(report, &path_of(BUSY_SIZE), &why);
        }
        for (name, value) in [(BUFFER_SIZE, size(one)), (BUFFERS, count.to_string()), (BUSY_SIZE, size(busy))] {
            if self.get(name).is_none() {
                self.0.insert(name.to_owned(), value);
            }
        }
    }

    /// nginx takes the default from a `proxy_pass` without variables.
    fn check_redirect(&self, report: &mut Report) {
        let protocol = self.get("backend-protocol").unwrap_or("http").to_ascii_lowercase();
        if self.get("proxy-redirect-from") == Some("default") && !protocol.starts_with("http") {
            refuse(report, &path_of("proxy-redirect-from"), "default needs the backend-protocol HTTP or HTTPS");
        }
    }
}
