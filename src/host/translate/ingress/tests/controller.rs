//! Plays ingress-nginx as far as `nginx -t`: each value goes into the directive that it is for, quoted as it is there.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use lodger_harness::{Run, Scratch, tools};

/// The directive of each annotation that has one to itself, with `%` for the value.
const DIRECTIVES: &[(&str, &str)] = &[
    ("app-root", "if ($uri = /) { return 302 $scheme://$http_host%; }"),
    ("auth-cache-key", "set $key 'prefix%';"),
    ("auth-method", "proxy_method %;"),
    ("auth-realm", r#"auth_basic "%";"#),
    ("auth-request-redirect", "proxy_set_header X-Redirect %;"),
    ("auth-signin", "set $escaped_request_uri $request_uri; return 302 %?rd=$escaped_request_uri;"),
    ("auth-signin-redirect-param", "return 302 /in?%=$uri;"),
    ("auth-tls-error-page", "error_page 495 496 = %;"),
    ("auth-tls-match-cn", "if ( $ssl_client_s_dn !~ % ) { return 403; }"),
    ("auth-url", r#"set $target "%";"#),
    ("client-body-buffer-size", "client_body_buffer_size %;"),
    ("connection-proxy-header", "proxy_set_header Connection %;"),
    ("cors-allow-headers", "add_header X 'Access-Control-Allow-Headers: %';"),
    ("cors-allow-methods", "add_header X 'Access-Control-Allow-Methods: %';"),
    ("cors-expose-headers", "add_header X 'Access-Control-Expose-Headers: %';"),
    ("cors-max-age", "add_header X 'Access-Control-Max-Age: %';"),
    ("fastcgi-index", r#"fastcgi_index "%";"#),
    ("limit-rate", "limit_rate %k;"),
    ("limit-rate-after", "limit_rate_after %k;"),
    ("mirror-host", r#"proxy_set_header Host "%";"#),
    ("mirror-request-body", "mirror_request_body %;"),
    ("mirror-target", r#"set $target "%";"#),
    ("modsecurity-transaction-id", r#"set $id "%";"#),
    ("opentelemetry-operation-name", r#"set $operation "%";"#),
    ("permanent-redirect", "return 301 %;"),
    ("permanent-redirect-code", "return % https://a.test;"),
    ("proxy-body-size", "client_max_body_size %;"),
    ("proxy-buffering", "proxy_buffering %;"),
    ("proxy-busy-buffers-size", "proxy_busy_buffers_size %;"),
    ("proxy-connect-timeout", "proxy_connect_timeout %s;"),
    ("proxy-cookie-domain", "proxy_cookie_domain %;"),
    ("proxy-cookie-path", "proxy_cookie_path %;"),
    ("proxy-http-version", "proxy_http_version %;"),
    ("proxy-max-temp-file-size", "proxy_max_temp_file_size %;"),
    ("proxy-next-upstream", "proxy_next_upstream %;"),
    ("proxy-next-upstream-timeout", "proxy_next_upstream_timeout %;"),
    ("proxy-next-upstream-tries", "proxy_next_upstream_tries %;"),
    ("proxy-read-timeout", "proxy_read_timeout %s;"),
    ("proxy-redirect-to", "proxy_redirect /from %;"),
    ("proxy-request-buffering", "proxy_request_buffering %;"),
    ("proxy-send-timeout", "proxy_send_timeout %s;"),
    ("proxy-ssl-ciphers", "proxy_ssl_ciphers %;"),
    ("proxy-ssl-name", "proxy_ssl_name %;"),
    ("proxy-ssl-protocols", "proxy_ssl_protocols %;"),
    ("proxy-ssl-server-name", "proxy_ssl_server_name %;"),
    ("proxy-ssl-verify-depth", "proxy_ssl_verify_depth %;"),
    ("satisfy", "satisfy %;"),
    // OpenSSL reads the list alike for both, and this one needs no certificate.
    ("ssl-ciphers", "proxy_ssl_ciphers %;"),
    ("temporal-redirect", "return 302 %;"),
    ("temporal-redirect-code", "return % https://a.test;"),
    ("upstream-vhost", r#"proxy_set_header Host "%";"#),
    ("x-forwarded-prefix", r#"proxy_set_header X-Forwarded-Prefix "%";"#),
];
const VARIABLES: &str = "best_http_host namespace pass_access_scheme req_id service_name service_port";

/// One host name, with the annotations of one Ingress and the paths of all.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub annotations: BTreeMap<String, String>,
    /// With whether each is exact.
    pub paths: Vec<(String, bool)>,
    /// Another Ingress has `use-regex`.
    pub is_regex_elsewhere: bool,
    /// Later controllers escape backslashes, and put every path in quotes.
    pub is_escaped: bool,
}

impl Site {
    fn get(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn items(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// The controller writes them out in their shortest form.
    fn ranges(&self, name: &str) -> impl Iterator<Item = String> {
        self.items(name).map(|range| match (range.parse::<IpAddr>(), range.parse::<IpNet>()) {
            (Ok(address), _) => address.to_canonical().to_string(),
            (_, Ok(range)) => range.trunc().to_string(),
            _ => range.to_owned(),
        })
    }

    fn limit(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok().filter(|limit| *limit > 0)
    }

    fn render(&self, id: usize) -> String {
        let mut text = String::new();
        for (name, unit) in [("limit-rps", "s"), ("limit-rpm", "m")] {
            text.extend(
                self.limit(name).map(|rate| format!("limit_req_zone $uri zone={unit}{id}:32k rate={rate}r/{unit};\n")),
            );
        }
        for name in ["limit-allowlist", "limit-whitelist"].into_iter().filter(|name| self.get(name).is_some()) {
            text +=
                &format!("geo $exempt {{ {} }}\n", self.ranges(name).map(|range| range + " 1;").collect::<String>());
        }
        let aliases: String = self.items("server-alias").map(|alias| format!(" {alias}")).collect();
        text += &format!("server {{ listen unix:SOCKET; server_name s{id}.test{aliases};\n");
        text.extend(self.get("auth-tls-verify-depth").map(|depth| format!("ssl_verify_depth {depth};\n")));
        for (location, path) in self.locations() {
            text += &format!("location {location} {{\n{}}}\n", self.directives(id, &path));
        }
        text + "}\n"
    }

    fn escape(&self, path: &str) -> String {
        if self.is_escaped { path.replace('\\', r"\\") } else { path.to_owned() }
    }

    /// What follows each `location`, and its path.
    fn locations(&self) -> Vec<(String, String)> {
        let mut routes = vec![("/".to_owned(), false)];
        for route in &self.paths {
            if routes.iter().find(|(path, _)| *path == route.0) != Some(route) {
                routes.push(route.clone());
            }
        }
        let is_regex = self.get("use-regex") == Some("true") || self.get("rewrite-target").is_some();
        let mut locations = Vec::new();
        for (path, is_exact) in routes.clone() {
            if is_exact || is_regex || path == "/" {
                locations.push((path, is_exact));
                continue;
            }
            locations.push((if path.ends_with('/') { path.clone() } else { format!("{path}/") }, false));
            locations.extend(Some((path, true)).filter(|exact| !routes.contains(exact)));
        }
        let quote = if self.is_escaped { "\"" } else { "" };
        let written = |(path, is_exact): (String, bool)| match self.escape(&path) {
            escaped if is_regex || self.is_regex_elsewhere => (format!(r#"~* "^{escaped}""#), path),
            escaped => (format!("{}{quote}{escaped}{quote}", if is_exact { "= " } else { "" }), path),
        };
        locations.into_iter().map(written).collect()
    }

    fn directives(&self, id: usize, path: &str) -> String {
        let mut lines = vec![format!("set $location_path {:?};", path.replace('$', "${literal_dollar}"))];
        lines.extend(DIRECTIVES.iter().filter_map(|(name, directive)| Some(directive.replace('%', self.get(name)?))));
        let (size, count) = (self.get("proxy-buffer-size").unwrap_or("4k"), self.get("proxy-buffers-number"));
        lines.push(format!("proxy_buffer_size {size}; proxy_buffers {} {size};", count.unwrap_or("4")));
        for name in ["allowlist-source-range", "whitelist-source-range", "denylist-source-range"] {
            lines.extend(self.ranges(name).map(|range| format!("allow {range};")));
        }
        lines.extend(self.items("custom-http-errors").map(|code| format!("error_page {code} = @custom_{code};")));
        lines.extend(self.items("auth-cache-duration").map(|time| format!("proxy_cache_valid {time};")));
        lines.extend(self.items("auth-response-headers").map(|name| format!("proxy_set_header '{name}' $uri;")));
        let origin =
            |origin| format!("({})", regex::escape(origin).replace(r"\-", "-").replace(r"\*", r"[A-Za-z0-9\-]+"));
        let origins: Vec<_> = self.items("cors-allow-origin").map(origin).collect();
        lines.extend(
            origins.first().map(|_| format!("if ($http_origin ~* ({})$ ) {{ return 204; }}", origins.join("|"))),
        );
        lines.extend(self.limit("limit-connections").map(|most| format!("limit_conn connections {most};")));
        let multiplier: u64 = self.get("limit-burst-multiplier").map_or(5, |own| own.parse().unwrap());
        for (name, unit) in [("limit-rps", "s"), ("limit-rpm", "m")] {
            lines
                .extend(self.limit(name).map(|rate| format!("limit_req zone={unit}{id} burst={};", rate * multiplier)));
        }
        lines
            .extend(self.get("rewrite-target").map(|to| format!(r#"rewrite "(?i){}" {to} break;"#, self.escape(path))));
        let has_ciphers = self.get("ssl-ciphers").or(self.get("proxy-ssl-ciphers")).is_some();
        let pass = match self.get("backend-protocol").unwrap_or_default().to_uppercase().as_str() {
            "GRPC" | "GRPCS" => "grpc_pass grpc://backend;",
            "FCGI" => "fastcgi_pass backend;",
            "AUTO_HTTP" => "proxy_pass $scheme://backend;",
            _ if has_ciphers => "proxy_pass https://backend;",
            _ => "proxy_pass http://backend;",
        };
        lines.push(pass.to_owned());
        lines.extend(self.get("proxy-redirect-from").map(|from| match from {
            "off" | "default" => format!("proxy_redirect {from};"),
            _ => format!("proxy_redirect {from} /to;"),
        }));
        lines.join("\n") + "\n"
    }
}

/// Runs `nginx -t`, and gives its complaint with the line that it is about.
pub fn load(sites: &[Site]) -> Result<(), String> {
    let scratch = Scratch::new("nginx");
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|own| format!("{own}_temp_path {own};"));
    let variables: String = VARIABLES.split(' ').map(|name| format!("map $uri ${name} {{ default x; }}\n")).collect();
    let servers: String = sites.iter().enumerate().map(|(id, site)| site.render(id)).collect();
    let config = format!(
        "pid pid; error_log stderr emerg; events {{}}
        http {{
        access_log off; {}
        proxy_headers_hash_bucket_size 64; server_names_hash_bucket_size 4096; server_names_hash_max_size 65536;
        geo $literal_dollar {{ default \"$\"; }}
        limit_conn_zone $uri zone=connections:32k;
        upstream backend {{ server 127.0.0.1:1; }}
        {variables}{}}}",
        folders.concat(),
        servers.replace("unix:SOCKET", &format!("unix:{}", scratch.path("socket"))),
    );
    let file = scratch.write("nginx.conf", &config);
    let output = Run::new(tools::path("nginx"), "-t -q -p").arg(scratch.path("")).arg("-c").arg(file).output();
    if output.code == Some(0) {
        return Ok(());
    }
    let number = output.stderr.lines().find_map(|line| line.rsplit_once("nginx.conf:")?.1.parse::<usize>().ok());
    Err(format!("{}{}", output.stderr, number.and_then(|number| config.lines().nth(number - 1)).unwrap_or_default()))
}
