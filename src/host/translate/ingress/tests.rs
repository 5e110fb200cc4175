//! What is accepted for ingress-nginx loads in a real nginx.

mod controller;

use lodger_harness::tools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::controller::{Site, load};
use super::form::{Form, size};
use super::nginx::{Annotations, HARMLESS, PREFIX, WHEN_LISTED};
use super::*;

/// As charts and manuals have them. Annotations that are a flag, a choice or a number get theirs from their form.
const ORDINARY: &[(&str, &[&str])] = &[
    ("app-root", &["/app1", "/ui/"]),
    ("auth-cache-duration", &["200 202 401 5m", "200 202 10m, 401 30s"]),
    ("auth-cache-key", &["$remote_user$http_authorization"]),
    ("auth-realm", &["Authentication Required - foo", "Zugang für Gäste (Bob's)"]),
    ("auth-request-redirect", &["https://$host$request_uri"]),
    ("auth-response-headers", &["X-Auth-Request-User, X-Auth-Request-Email", "Authorization"]),
    ("auth-signin", &["https://$host/oauth2/start?rd=$escaped_request_uri", "/login"]),
    ("auth-signin-redirect-param", &["next"]),
    ("auth-tls-error-page", &["http://www.example.test/error-cert.html"]),
    ("auth-tls-match-cn", &["CN=(one|two)", r"CN=.*\.example\.test$"]),
    ("auth-url", &["https://$host/oauth2/auth", "http://auth.auth.svc:4180/check?group=a,b"]),
    ("backend-protocol", &["HTTPS", "GRPC", "https", "FCGI", "AUTO_HTTP"]),
    ("canary-by-cookie canary-by-header canary-by-header-value session-cookie-name", &["X-Canary", "route_1"]),
    ("canary-by-header-pattern", &["^(beta|alpha)-[0-9]+$"]),
    ("client-body-buffer-size", &["1000", "128k", "1M", "10m"]),
    ("cors-allow-headers cors-expose-headers", &["DNT,X-CustomHeader,Keep-Alive", "*, X-Id", "A,\n  B,\n"]),
    ("cors-allow-methods", &["PUT, GET, POST, OPTIONS"]),
    ("cors-allow-origin", &["*", "https://a.test:4443, http://*.b.test, app://c,", "null"]),
    ("custom-http-errors", &["404,503", "404, 415"]),
    ("fastcgi-index", &["index.php"]),
    ("mirror-host proxy-ssl-name upstream-vhost", &["a.test", "$service_name.$namespace.svc:$service_port"]),
    ("mirror-target permanent-redirect temporal-redirect", &["https://a.test", "https://a.test$request_uri"]),
    ("modsecurity-transaction-id", &["$request_id"]),
    ("opentelemetry-operation-name", &["shop"]),
    ("proxy-body-size", &["0", "8m", "512M", "10G", "1024000", "8589934591g"]),
    ("proxy-buffer-size", &["8k", "16k", "128K", "1m"]),
    ("proxy-busy-buffers-size", &["8k"]),
    ("proxy-cookie-domain", &["off", "localhost example.test", ".a.test $host"]),
    ("proxy-cookie-path", &["off", "/ /shop/"]),
    ("proxy-max-temp-file-size", &["0", "1m", "1024m", "4096M"]),
    ("proxy-next-upstream", &["off", "error timeout http_502 non_idempotent"]),
    ("proxy-redirect-from proxy-redirect-to", &["off", "default", "http://", "https://$host/shop/"]),
    ("proxy-ssl-protocols", &["TLSv1.2 TLSv1.3"]),
    ("rewrite-target x-forwarded-prefix", &["/", "/$1", "/$2", "/api/$1$is_args$args", "$1", "https://a.test/${uri}"]),
    ("server-alias", &["a.test", "www.a.test, *.b.test"]),
    ("session-cookie-domain", &[".a.test"]),
    ("session-cookie-path", &["/", "/shop"]),
    ("session-cookie-samesite", &["None", "lax"]),
    (
        "ssl-ciphers proxy-ssl-ciphers",
        &[
            "ALL:!aNULL:!EXPORT56:RC4+RSA:+HIGH:+MEDIUM:+LOW:+SSLv2:+EXP",
            "TLS_AES_128_GCM_SHA256:ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES256-GCM-SHA384",
            "HIGH:!aNULL:!MD5:@STRENGTH",
        ],
    ),
    ("upstream-hash-by", &["$request_uri", "${cookie_id}-text$binary_remote_addr"]),
    (
        "allowlist-source-range denylist-source-range limit-allowlist limit-whitelist whitelist-source-range",
        &["10.0.0.0/24,172.10.0.1", "0.0.0.0/0, ::/0", "10.1.2.3/8,\n2001:db8::1\n"],
    ),
];

const ORDINARY_PATHS: [&str; 14] = [
    "/",
    "/*",
    "/api/v1.0/",
    "/.well-known/acme-challenge/a_B-c",
    "/shop(/|$)(.*)",
    "/?(.*)",
    "/(?!api|metrics)(.*)",
    "/(?:a|b)/.+?",
    r"/v[0-9]+/\w+\.(js|css)$",
    "/foo/bar/[A-Z0-9]{3}",
    "/([a-f0-9]{4}-){3}[^/]{1,}",
    "/users/{id}",
    "/c++",
    "/größe/%20~a@b",
];

/// What generated values are made of, with spaces between.
const PIECES: &str = r#"a Z 0 9 99 4 k m g M - _ . / : , ; # " ' \ \\ $ $1 $0 $uri ${uri} ${1} $nope $http_ { } ( ) [ ] [^ ^ | *
    + ? ~ ! @ = % & < > é (?: (?= (?! (?i) (?<a> (?<= {2} {2,} {2,1} {255} {256} {,2} \d \b \. \] \1 \p \Q \t a-z z-a [:alpha:]
    [. .] off default HIGH !HIGH !RC4 http:// 255.255.255.255 ::ffff: /33 499 99999999999999999999"#;

/// A value with a few pieces put in, or in the place of a character.
fn mutate(value: &str, random: &mut StdRng) -> String {
    let pieces: Vec<_> = PIECES.split_whitespace().chain(["", "", " ", "\n"]).collect();
    let mut parts: Vec<_> = value.chars().map(String::from).collect();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..=parts.len());
        let end = parts.len().min(at + random.random_range(0..2));
        let piece =
            pieces.choose(random).unwrap().repeat(*[1, 1, 1, 1, 1, 1, 2, 45, 250, 2000].choose(random).unwrap());
        parts.splice(at..end, [piece]);
    }
    parts.concat()
}

/// Pairs of `name=value`, with `;;` between.
fn annotated(pairs: &str) -> Site {
    let pairs = pairs.split(";;").filter_map(|pair| pair.split_once('='));
    Site { annotations: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(), ..Site::default() }
}

/// An `=` before a path makes it exact.
fn routed(annotations: &str, paths: &[&str]) -> Site {
    let route = |path: &&str| (path.strip_prefix('=').unwrap_or(path).to_owned(), path.starts_with('='));
    Site { paths: paths.iter().map(route).collect(), ..annotated(annotations) }
}

fn routes_of(site: &Site, paths: &[(String, bool)], class: Option<&str>) -> Routes {
    let route = |(path, is_exact): &(String, bool)| json!({"path": path, "pathType": if *is_exact { "Exact" } else { "ImplementationSpecific" }, "backend": {}});
    let annotations: Value =
        site.annotations.iter().map(|(name, value)| (format!("{PREFIX}{name}"), &**value)).collect();
    let rule = json!({"host": "a.test", "http": {"paths": paths.iter().map(route).collect::<Value>()}});
    let spec = json!({"ingressClassName": class, "rules": [rule]});
    Routes::of(&Ingress::deserialize(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap())
}

/// What is sent to the host when the operator lists everything, or the refusal. Each path is in an Ingress of its own,
/// made in turn.
fn admit(site: &Site) -> Result<Site, String> {
    let mut report = Report::default();
    let all = site.annotations.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let passed = Annotations::check(all, |_| true, |_, _| false, &mut report);
    let ingresses: Vec<_> = site.paths.chunks(1).map(|path| routes_of(site, path, None)).collect();
    for (at, ingress) in ingresses.iter().enumerate() {
        ingress.check(ingresses[..at].iter(), &mut report);
    }
    if !report.errors.is_empty() {
        return Err(report.errors.iter().map(ToString::to_string).collect());
    }
    let mut sent = site.clone();
    sent.annotations.extend(passed.entries().map(|(key, value)| (key[PREFIX.len()..].to_owned(), value.to_owned())));
    Ok(sent)
}

/// Under each controller, and beside an Ingress with regular expressions or not.
fn everywhere(site: Site) -> [Site; 4] {
    [(false, false), (false, true), (true, false), (true, true)].map(|(is_regex_elsewhere, is_escaped)| Site {
        is_regex_elsewhere,
        is_escaped,
        ..site.clone()
    })
}

fn assert_all_load(sites: &[Site]) {
    if let Some(batch) = sites.chunks(500).find(|batch| load(batch).is_err()) {
        let culprit = batch.iter().find_map(|site| Some((site, load(std::slice::from_ref(site)).err()?)));
        panic!("nginx refuses what is accepted: {culprit:?}, {:?}", load(batch));
    }
}

fn ordinary_values(name: &str, form: &Form) -> Vec<String> {
    let listed = ORDINARY.iter().filter(|(names, _)| names.split(' ').any(|own| own == name));
    let mut values: Vec<_> = listed.flat_map(|(_, values)| values.iter().map(ToString::to_string)).collect();
    match *form {
        Form::Boolean => values.extend(["true", "False"].map(String::from)),
        Form::OneOf(choices) => values.extend(choices.iter().map(ToString::to_string)),
        Form::Number(least, most) => values.extend([least, most].map(|bound| bound.to_string())),
        Form::BufferSize(least, most) if !name.contains("busy") => values.extend([least, most].map(size)),
        _ => {}
    }
    values
}

#[test]
fn ordinary_values_are_accepted_and_every_accepted_value_loads() {
    if !tools::available(&["nginx"]) {
        return;
    }
    let (mut random, mut sites) = (StdRng::seed_from_u64(1), Vec::new());
    for (name, form) in HARMLESS.iter().chain(WHEN_LISTED) {
        let values = ordinary_values(name, form);
        assert!(!values.is_empty(), "{name} has no example");
        let site = |value: &str| Site { annotations: [(name.to_string(), value.to_owned())].into(), ..Site::default() };
        sites.extend(values.iter().map(|value| admit(&site(value)).unwrap_or_else(|why| panic!("{value:?}: {why}"))));
        let rounds = if matches!(form, Form::Boolean | Form::OneOf(_)) { 10 } else { 400 };
        let generated = (0..rounds).map(|_| mutate(values.choose(&mut random).unwrap(), &mut random));
        sites.extend(generated.filter_map(|value| admit(&site(&value)).ok()));
    }
    assert!(sites.len() > 1500, "{}", sites.len());
    assert_all_load(&sites);
}

#[test]
fn the_longest_accepted_values_load() {
    if !tools::available(&["nginx"]) {
        return;
    }
    let longest = |site: &dyn Fn(usize) -> Site| {
        let counts: Vec<_> = (1..5000).collect();
        let most = counts.partition_point(|count| admit(&site(*count)).is_ok());
        assert!((2..counts.len()).contains(&most), "{:?}", site(2));
        everywhere(admit(&site(most)).unwrap())
    };
    let mut sites = Vec::new();
    for (start, piece) in [
        ("cors-allow-origin=null", ",https://*.a.b.c"),
        ("cors-allow-origin=https://a", "."),
        ("cors-allow-headers=a", "a"),
        ("auth-response-headers=a", "a"),
        ("auth-tls-match-cn=CN=", "[ab]"),
        ("rewrite-target=/", "$1"),
        ("auth-signin=/", "a"),
        ("whitelist-source-range=::1", ",10.0.0.1"),
    ] {
        sites.extend(longest(&|count| annotated(&format!("{start}{}", piece.repeat(count)))));
    }
    for piece in ["a", "$", r"\.", "\u{200b}", "()", "[ab]{2,5}", "([ab][cd]){9}", "(a|){9}"] {
        sites.extend(longest(&|count| routed("rewrite-target=/$1", &[&format!("/{}", piece.repeat(count))])));
    }
    sites.extend(longest(&|count| {
        routed("use-regex=true", &[&format!("/{}a{}", "(".repeat(count), ")".repeat(count))])
    }));
    sites.extend(longest(&|count| routed("use-regex=true", &[&format!("/({}){{99}}", "[ab]{2,5}".repeat(count))])));
    assert_all_load(&sites);
}

#[test]
fn accepted_combinations_load() {
    if !tools::available(&["nginx"]) {
        return;
    }
    let choices: [(&str, &[&str]); 9] = [
        ("proxy-buffer-size", &["1k", "4097", "16k", "1m"]),
        ("proxy-buffers-number", &["2", "3", "8", "256"]),
        ("proxy-busy-buffers-size", &["1k", "4k", "12k", "16k", "48k", "49k", "1m", "7m"]),
        ("proxy-max-temp-file-size", &["0", "8k", "1m"]),
        ("backend-protocol", &["HTTPS", "GRPC", "FCGI", "AUTO_HTTP"]),
        ("proxy-redirect-from", &["default", "off", "/a"]),
        ("limit-rps", &["0", "1", "1000000"]),
        ("limit-rpm", &["0", "1"]),
        ("limit-burst-multiplier", &["0", "1", "1000"]),
    ];
    let mut random = StdRng::seed_from_u64(2);
    let mut site = || {
        let some = choices.iter().filter_map(|(name, values)| {
            let value = values.choose(&mut random)?;
            random.random_bool(0.5).then(|| format!("{name}={value};;"))
        });
        annotated(&some.collect::<String>())
    };
    let sites: Vec<_> = (0..1500).filter_map(|_| admit(&site()).ok()).collect();
    assert!(sites.len() > 300, "{}", sites.len());
    assert_all_load(&sites);
}

#[test]
fn ordinary_paths_are_accepted_and_every_accepted_path_loads() {
    if !tools::available(&["nginx"]) {
        return;
    }
    let mut sites = Vec::from(ORDINARY_PATHS.map(|path| admit(&routed("use-regex=true", &[path])).unwrap()));
    sites.push(admit(&routed("", &["/", "=/", "/a", "=/a", "=/a/", "/b", "/b", "/a/b/", "/*"])).unwrap());
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..4000 {
        let path = format!("/{}", mutate(&ORDINARY_PATHS.choose(&mut random).unwrap()[1..], &mut random));
        sites.extend(admit(&routed(["", "rewrite-target=/$1"].choose(&mut random).unwrap(), &[&path])));
    }
    for _ in 0..500 {
        let alike = ["/", "=/", "//", "/a", "=/a", "/a/", "=/a/", "/a//"];
        let paths: Vec<_> = (0..4).map(|_| *alike.choose(&mut random).unwrap()).collect();
        sites.extend(admit(&routed("", &paths)));
    }
    assert!(sites.len() > 1000, "{}", sites.len());
    assert_all_load(&sites.into_iter().flat_map(everywhere).collect::<Vec<_>>());
}

#[test]
fn what_nginx_fails_on_is_refused_by_name() {
    if !tools::available(&["nginx"]) {
        return;
    }
    assert_eq!(load(&everywhere(routed("rewrite-target=/$1", &["/a"]))), Ok(()));
    let long = "a".repeat(4100);
    let values = [
        "rewrite-target=/$path",
        "rewrite-target=/$0",
        "rewrite-target=/a b",
        "rewrite-target=/$escaped_request_uri",
        &format!("rewrite-target=/{long}"),
        "app-root=/$",
        "auth-realm=Costs 5$ a month",
        "auth-url=https://a.test/$path",
        &format!("auth-response-headers={}", &long[..47]),
        "auth-tls-match-cn=CN=(a",
        "auth-tls-verify-depth=-1",
        "proxy-buffer-size=1g",
        "proxy-buffer-size=0",
        "proxy-buffers-number=2",
        "proxy-busy-buffers-size=16k",
        "proxy-busy-buffers-size=8k;;proxy-buffer-size=16k",
        "proxy-max-temp-file-size=8k;;proxy-buffer-size=16k",
        "proxy-max-temp-file-size=2g",
        "proxy-body-size=8589934592g",
        "proxy-read-timeout=-1",
        "proxy-read-timeout=9223372036854776",
        "proxy-buffering=true",
        "proxy-http-version=2",
        "proxy-cookie-path=/",
        "proxy-cookie-domain=~( a",
        "proxy-next-upstream=http_501",
        "proxy-redirect-from=default;;backend-protocol=GRPC",
        "proxy-redirect-from=default;;backend-protocol=AUTO_HTTP",
        "limit-connections=65536",
        "limit-burst-multiplier=0;;limit-rps=1",
        "custom-http-errors=404,499",
        "whitelist-source-range=10.0.0.0/8,255.255.255.255/32",
        "denylist-source-range=::ffff:255.255.255.255",
        "cors-allow-headers=it's",
        &format!("cors-allow-origin=null{}", ",https://*.a.test".repeat(130)),
        "ssl-ciphers=NONE",
        "ssl-ciphers=HIGH:!ALL",
        "server-alias=a.*.test",
    ];
    let long_paths = [format!("/{long}"), format!("/{}", "$".repeat(250))];
    let paths: [(&str, &[&str]); 16] = [
        ("use-regex=true", &["/a(b"]),
        ("use-regex=true", &["/((a{2}b){255}){255}"]),
        ("use-regex=true", &["/a{3,2}"]),
        ("use-regex=true", &["/(?<host>a)"]),
        ("", &["/api/**"]),
        ("", &["/[z-a]"]),
        ("", &["/[:alpha:]"]),
        ("", &["/(?<=a+)"]),
        ("", &[r"/a\\(b)"]),
        ("", &["/a{2}"]),
        ("", &[&long_paths[0]]),
        ("", &[&long_paths[1]]),
        ("", &["/a", "/a/"]),
        ("", &["=/", "=/"]),
        ("", &["=/a", "/a", "/a"]),
        ("", &["/a", "=/a", "=/a"]),
    ];
    let values = values.map(|pairs| (annotated(pairs), format!("{PREFIX}{}]", pairs.split('=').next().unwrap())));
    let paths = paths.map(|(annotations, paths)| (routed(annotations, paths), "http.paths[0].path".to_owned()));
    for (site, field) in values.into_iter().chain(paths) {
        assert!(load(&everywhere(site.clone())).is_err(), "nginx takes {site:?}");
        let refusal = admit(&site).map(drop).expect_err(&format!("{site:?}"));
        assert!(refusal.contains(&field), "{refusal}");
    }
}

#[test]
fn what_costs_the_controller_much_or_would_be_ignored_is_refused() {
    for (pairs, expected) in [
        ("proxy-buffer-size=512m", "it must be a size from 1k to 1m"),
        ("proxy-buffer-size=1m;;proxy-buffers-number=9", "it must be at most 8m"),
        ("client-body-buffer-size=1024m", "from 512 to 16m"),
        ("upstream-hash-by-subset-size=1000000000", "from 1 to 100"),
        ("proxy-read-timeout=60s", "with no unit"),
        ("proxy-body-size=10Mi", "a size such as 8m"),
        ("ssl-redirect=yes", "true or false"),
        ("cors-allow-origin=https://a.test/", "no path"),
        ("whitelist-source-range=10.0.0.0/8 11.0.0.0/8", "with commas between"),
    ] {
        let refusal = admit(&annotated(pairs)).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_stored_value_gives_way_to_the_default_unless_that_could_open_the_route() {
    let mut report = Report::default();
    let all = [("proxy-buffer-size", "1g"), ("limit-rps", "5"), ("whitelist-source-range", "office")];
    let passed = Annotations::check(all.into_iter(), |_| false, |_, _| true, &mut report);
    let expected = [(format!("{PREFIX}limit-rps"), "5"), (format!("{PREFIX}proxy-buffer-size"), "")];
    assert_eq!(passed.entries().collect::<Vec<_>>(), expected);
    assert!(matches!(&report.errors[..], [only] if only.to_string().contains("whitelist-source-range")));
}

#[test]
fn paths_times_annotations_are_bounded() {
    let paths: Vec<_> = (0..1000).map(|at| (format!("/{at}"), false)).collect();
    let fits = |ranges: usize| {
        let (site, mut report) =
            (annotated(&format!("whitelist-source-range=::1{}", ",10.0.0.1".repeat(ranges))), Report::default());
        routes_of(&site, &paths, None).check([].iter(), &mut report);
        report.errors.is_empty()
    };
    assert_eq!([100, 1000].map(fits), [true, false]);
}

#[test]
fn ingresses_of_different_classes_do_not_collide() {
    let of = |path: &str, class| routes_of(&Site::default(), &[(path.to_owned(), false)], class);
    let collides = |class| {
        let mut report = Report::default();
        of("/a", Some("nginx")).check([of("/a/", class)].iter(), &mut report);
        !report.errors.is_empty()
    };
    assert_eq!([Some("nginx"), None, Some("other")].map(collides), [true, true, false]);
}
