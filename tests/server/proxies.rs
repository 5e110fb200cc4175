//! Lodger behind real proxies, with the files in `config/`.

use lodger_harness::{Client, DOMAIN, Kubeconfig, Lodger, Protocol, Proxy, ProxyKind, Request, Scratch, tools};
use serde_json::json;

use crate::{BINARY, SECRETS, assert_contains, named};

/// A Lodger, and a proxy in front of it.
struct Site {
    proxy: Proxy,
    lodger: Lodger,
    scratch: Scratch,
}

impl Site {
    fn behind(kind: ProxyKind) -> Option<Self> {
        let proxy = Proxy::new(kind).filter(|_| tools::available(&["kubectl", "helm"]))?;
        let (scratch, url) = (Scratch::new("site"), format!("https://{DOMAIN}:{}", proxy.address().port()));
        let config = proxy.authority().map(|edge| json!({"tls": {"clientsTrust": edge}}).to_string());
        let config = scratch.write("lodger.yaml", config.unwrap_or_default());
        let lodger = Lodger::start(BINARY, &["--config", &config, "--domain", DOMAIN, "--external-url", &url]);
        Some(Self { proxy: proxy.start(&[&lodger]), lodger, scratch })
    }

    /// What the command prints, which must name the proxy as `prefix` and the domain. No resolver knows that name.
    fn kubeconfig(&self, command: &str, prefix: &str) -> Kubeconfig {
        let issued = Kubeconfig::parse(&self.lodger.cli(command).run());
        assert_eq!(issued.server(), format!("https://{prefix}{DOMAIN}:{}", self.proxy.address().port()));
        issued.at(self.proxy.address()).asking_for(&format!("{prefix}{DOMAIN}"))
    }

    fn tenant(&self, name: &str, flags: &str) -> Kubeconfig {
        self.lodger.cli(&format!("tenant create {name} --if-not-exists")).run();
        self.kubeconfig(&format!("tenant kubeconfig {name} {flags}"), &format!("{name}."))
    }
}

/// The headers and each event are awaited before the next write, so a proxy that held one back would hang this.
fn watches_are_not_buffered(tenant: &Kubeconfig) {
    let client = tenant.http1_client();
    // Clients take HTTP/2 wherever it is offered.
    let preferred = Client::connect(tenant, Protocol::Http2).unwrap_or_else(|_| tenant.http1_client());
    let mut watches = [preferred, tenant.http1_client()].map(|own| own.stream(&format!("{SECRETS}?watch=true")));
    for name in ["first", "second", "third"] {
        client.post(SECRETS, &named(name)).ok();
        for watch in &mut watches {
            assert_eq!(watch.event()["object"]["metadata"]["name"], name);
        }
    }
}

#[test]
fn haproxy_passes_each_tenants_tls_through_by_its_name() {
    let Some(site) = Site::behind(ProxyKind::HaProxy) else { return };
    let (acme, other) = (site.tenant("acme", ""), site.tenant("other", ""));
    watches_are_not_buffered(&acme);
    assert_eq!(acme.kubectl("get secrets -o name").run(), "secret/first\nsecret/second\nsecret/third\n");
    assert_eq!(other.kubectl("get secrets -o name").run(), "");
    assert_eq!(other.with(acme.credential().clone()).client().get(SECRETS).code, 401);
    // Lodger's own certificate is good for this name, so it is the proxy that turns it away.
    acme.at(site.lodger.address()).asking_for("kubernetes.default").ready().unwrap();
    acme.asking_for("kubernetes.default").ready().unwrap_err();
}

#[test]
fn nginx_ends_tls_for_tokens_and_a_dropped_certificate_is_explained() {
    let Some(site) = Site::behind(ProxyKind::Nginx) else { return };
    let (acme, other) = (site.tenant("acme", "--token"), site.tenant("other", "--token"));
    watches_are_not_buffered(&acme);
    let secrets_at = |name: &str, tenant: &Kubeconfig| {
        tenant.http1_client().send(Request::get(SECRETS).header("host", &format!("{name}.{DOMAIN}")))
    };
    assert_eq!(secrets_at("acme", &acme).ok()["items"].as_array().unwrap().len(), 3);
    assert_eq!(secrets_at("other", &other).ok()["items"], json!([]));
    assert_eq!(secrets_at("other", &acme).code, 401);

    let dropped = site.tenant("acme", "");
    let shared = dropped.http1_client().send(Request::get(SECRETS).header("host", DOMAIN));
    assert_eq!(shared.code, 401);
    assert_contains(&shared.text(), &["no client certificate", "--token"]);
    assert_contains(&dropped.kubectl("get --raw /api").fails(), &["--token"]);
    let own = secrets_at("acme", &dropped);
    assert_eq!(own.code, 401);
    assert_contains(&own.text(), &["--token", "system:anonymous"]);
}

#[test]
fn helm_installs_a_chart_with_a_definition_and_a_hook_through_nginx() {
    let Some(site) = Site::behind(ProxyKind::Nginx) else { return };
    let tenant = site.tenant("acme", "--token");
    let write =
        |name: &str, object: serde_json::Value| site.scratch.write(&format!("chart/{name}"), object.to_string());
    write("Chart.yaml", json!({"apiVersion": "v2", "name": "widgets", "version": "1.0.0"}));
    // Larger than nginx's default limit on a body, as operators' definitions are.
    let size = json!({"type": "integer", "description": "How large it is. ".repeat(70_000)});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"size": size}}});
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let (version, metadata) = ("apiextensions.k8s.io/v1", json!({"name": "widgets.example.com"}));
    write(
        "crds/widgets.yaml",
        json!({"apiVersion": version, "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}),
    );
    for (name, size, annotations) in [("hooked", 1, json!({"helm.sh/hook": "post-install"})), ("plain", 2, json!({}))] {
        let metadata = json!({"name": name, "annotations": annotations});
        let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "size": size});
        write(&format!("templates/{name}.yaml"), widget);
    }
    tenant.helm("install widgets --wait").arg(site.scratch.path("chart")).run();
    assert_eq!(tenant.kubectl("get widgets -o jsonpath={.items[*].size}").run(), "1 2");
}
