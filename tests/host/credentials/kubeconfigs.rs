//! Host kubeconfigs whose credential comes from a plugin, or whose server is behind a proxy.

use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use lodger_harness::{
    Cluster, Credential, Daemon, Kubeconfig, Level, Lodger, NODE_IP, Run, Scratch, eventually, free_port, tools,
};
use serde_json::{Value, json};

use crate::world::{BINARY, Mode, World, least_rights, plain_pod, start};

/// A copy of a kubeconfig, with `cluster` merged into its cluster, and with `user` if there is one.
fn variant(scratch: &Scratch, path: &str, cluster: Value, user: Option<Value>) -> String {
    let mut file: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    json_patch::merge(&mut file["clusters"][0]["cluster"], &cluster);
    user.into_iter().for_each(|user| file["users"][0]["user"] = user);
    scratch.write(&format!("{}/kubeconfig", scratch.subfolder()), file.to_string())
}

/// The flags for the least rights, and apart from them the kubeconfig.
fn way_in(host: &Cluster, name: &str) -> (impl Fn(&str) -> Vec<String> + use<>, String) {
    let mut flags = least_rights(host, name, Mode::Shared, &json!({}));
    let kubeconfig = flags.pop().unwrap();
    (move |kubeconfig: &str| [&flags[..], &[kubeconfig.to_owned()]].concat(), kubeconfig)
}

fn serve(scratch: &Scratch, flags: &[String]) -> Run {
    let arguments = format!("serve --listen 127.0.0.1:0 --advertise-address {NODE_IP} {}", flags.join(" "));
    Run::new(BINARY, &arguments).arg("--data-dir").arg(scratch.subfolder()).env("NO_PROXY", "").env("no_proxy", "")
}

/// Whether a write gets through to the host.
fn reaches_host(lodger: &Lodger) -> Result<String, String> {
    lodger.default_tenant().kubectl("create service clusterip probe --tcp 80 --dry-run=server").try_run()
}

/// What a plugin prints for a certificate that the host has signed.
fn certificate_for(host: &Cluster, user: &str) -> Value {
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.distinguished_name.push(rcgen::DnType::CommonName, user);
    let request = BASE64_STANDARD.encode(params.serialize_request(&key).unwrap().pem().unwrap());
    let spec =
        json!({"request": request, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]});
    let (client, requests) = (host.admin().client(), "/apis/certificates.k8s.io/v1/certificatesigningrequests");
    let made = client.post(requests, &json!({"metadata": {"generateName": "plugin-"}, "spec": spec})).ok();
    let name = made["metadata"]["name"].as_str().unwrap();
    host.admin().kubectl("certificate approve").arg(name).run();
    let certificate = eventually("it is signed", || {
        BASE64_STANDARD.decode(client.get(&format!("{requests}/{name}")).ok()["status"]["certificate"].as_str()?).ok()
    });
    json!({"clientCertificateData": String::from_utf8(certificate).unwrap(), "clientKeyData": key.serialize_pem()})
}

#[test]
fn a_plugin_is_run_again_before_its_credential_expires_and_when_the_host_rejects_it() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let (scratch, (flags, kubeconfig)) = (Scratch::new("plugin"), way_in(host, "plugged"));
    let api_version = "client.authentication.k8s.io/v1";
    let exec = json!({
        "apiVersion": api_version, "interactiveMode": "Never", "provideClusterInfo": true, "command": "sh",
        "args": ["-c", r#"echo "$KUBERNETES_EXEC_INFO" >>"$FOLDER/runs"; cat "$FOLDER/credential""#],
        "env": [{"name": "FOLDER", "value": scratch.path("")}],
    });
    let flags = flags(&variant(&scratch, &kubeconfig, json!({}), Some(json!({"exec": exec}))));
    let runs = || std::fs::read_to_string(scratch.path("runs")).unwrap();
    let print = |text: &str| std::fs::rename(scratch.write("next", text), scratch.path("credential")).unwrap();
    let issue = |status: &Value| {
        print(&json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status}).to_string());
    };
    assert!(serve(&scratch, &flags).fails().contains("its exec plugin sh gave no credential: it ended with"));
    print("status: [s3cret");
    let complaint = serve(&scratch, &flags).fails();
    assert!(complaint.contains("not an ExecCredential") && !complaint.contains("s3cret"), "{complaint}");

    // The first certificate's user has no rights, so what works later shows that the next one is in use.
    let mut first = certificate_for(host, "nobody");
    first["expirationTimestamp"] = json!(jiff::Timestamp::now() + std::time::Duration::from_secs(2));
    issue(&first);
    let lodger = start(&flags);
    assert!(reaches_host(&lodger).is_err());
    print("");
    eventually("the failure is logged", || lodger.log().contains("cannot renew the host kubeconfig's credential"));
    let token = host.admin().kubectl("create token lodger -n plugged").run();
    let mut second = certificate_for(host, "system:serviceaccount:plugged:lodger");
    second["expirationTimestamp"] = first["expirationTimestamp"].clone();
    issue(&second);
    eventually("the second certificate is in use", || reaches_host(&lodger));
    drop(lodger);

    // A token with no expiry, which dies with its account.
    issue(&json!({"token": token.trim()}));
    let before = runs().lines().count();
    let lodger = start(&flags);
    eventually("the token is in use", || reaches_host(&lodger));
    assert_eq!(runs().lines().count(), before + 1);
    let request: Value = serde_json::from_str(runs().lines().last().unwrap()).unwrap();
    assert_eq!(request["spec"]["cluster"]["server"], host.admin().server());
    host.admin().kubectl("delete serviceaccount lodger -n plugged").run();
    let revoked = host.admin().with(Credential::Token(token.trim().to_owned()));
    eventually("the token is rejected", || revoked.client().get("/api").code == 401);
    host.admin().kubectl("create serviceaccount lodger -n plugged").run();
    issue(&json!({"token": host.admin().kubectl("create token lodger -n plugged").run().trim()}));
    eventually("the next token is in use", || reaches_host(&lodger));
}

/// Real proxies on loopback, each of which demands a password.
struct Proxies {
    /// With their credentials: HTTP, HTTPS and SOCKS5.
    urls: [String; 3],
    /// In PEM: what vouches for the HTTPS one.
    authority: String,
    _daemons: [Daemon; 3],
}

impl Proxies {
    fn start(scratch: &Scratch) -> Option<Self> {
        tools::available(&["tinyproxy", "haproxy", "microsocks"]).then_some(())?;
        let [http, https, socks] = [free_port(), free_port(), free_port()];
        let run = |program: &str, arguments: &[&str], port: u16| {
            let mut command = scratch.command(tools::path(program));
            command.args(arguments);
            let mut daemon = Daemon::start(command, scratch.path(&format!("{program}.log")));
            daemon.await_that("the proxy listens", |_| TcpStream::connect(("127.0.0.1", port)).is_ok());
            daemon
        };
        let tinyproxy =
            scratch.write("tinyproxy.conf", format!("Listen 127.0.0.1\nPort {http}\nBasicAuth jo s3cret\n"));
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let pem = scratch.write("proxy.pem", own.cert.pem() + &own.signing_key.serialize_pem());
        let haproxy = format!("listen tls\n bind 127.0.0.1:{https} ssl crt {pem}\n server plain 127.0.0.1:{http}\n");
        let daemons = [
            run("tinyproxy", &["-d", "-c", &tinyproxy], http),
            run("haproxy", &["-db", "-f", &scratch.write("haproxy.cfg", haproxy)], https),
            run("microsocks", &["-i", "127.0.0.1", "-p", &socks.to_string(), "-u", "jo", "-P", "s3cret@:"], socks),
        ];
        let urls = [
            format!("http://jo:s3cret@127.0.0.1:{http}"),
            format!("https://jo:s3cret@127.0.0.1:{https}"),
            format!("socks5://jo:s3cret%40%3A@127.0.0.1:{socks}"),
        ];
        Some(Self { urls, authority: own.cert.pem(), _daemons: daemons })
    }
}

#[test]
fn calls_watches_and_streams_go_through_the_proxy_that_a_kubeconfig_names() {
    let (Some(host), scratch) = (Cluster::shared(Level::Node), Scratch::new("proxy-url")) else { return };
    let Some(proxies) = Proxies::start(&scratch) else { return };
    let (flags, kubeconfig) = way_in(host, "proxied");
    let authorities = BASE64_STANDARD.encode([host.admin().authority(), &proxies.authority].concat());
    let through = |url: &str| {
        flags(&variant(
            &scratch,
            &kubeconfig,
            json!({"proxy-url": url, "certificate-authority-data": authorities}),
            None,
        ))
    };
    for url in &proxies.urls {
        let complaint = serve(&scratch, &through(&url.replace("s3cret", "wr0ng"))).env("NO_PROXY", "*").fails();
        assert!(complaint.contains("unavailable: through the proxy 127.0.0.1:"), "{complaint}");
        assert!(!complaint.contains("wr0ng"), "{complaint}");

        let world = World { host, lodger: start(&through(url)), host_flags: through(url) };
        let tenant = world.tenant("behind");
        tenant.run(&[plain_pod("web")]);
        for websockets in ["true", "false"] {
            let exec = tenant.kubectl("exec -i web -- cat").env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets);
            assert_eq!(exec.stdin("there and back").run(), "there and back");
        }
        world.lodger.cli("tenant delete behind --wait").run();
    }
    assert!(serve(&scratch, &through("ftp://127.0.0.1:1")).fails().contains("use http, https or socks5"));

    let lodger = start(&flags(&kubeconfig));
    let (_, further) = way_in(host, "proxied-further");
    let add = |url: &str| {
        let kubeconfig = variant(&scratch, &further, json!({"proxy-url": url}), None);
        lodger.cli("host add east --replace --host-namespace proxied-further --host-kubeconfig").arg(kubeconfig)
    };
    add(&proxies.urls[2]).run();
    drop(proxies);
    eventually("it is out of reach without its proxy", || lodger.cli("host list").run().contains("through the proxy"));
}

#[test]
fn the_environment_names_a_proxy_unless_no_proxy_covers_the_host() {
    let (Some(host), scratch) = (Cluster::shared(Level::Node), Scratch::new("https-proxy")) else { return };
    let Some(proxies) = Proxies::start(&scratch) else { return };
    let (flags, kubeconfig) = way_in(host, "environs");
    let server = Kubeconfig::read(&kubeconfig).server().replace("127.0.0.1", NODE_IP);
    let flags = flags(&variant(&scratch, &kubeconfig, json!({"server": server}), None));
    let (https, roots) = (&proxies.urls[1], scratch.write("roots.pem", &proxies.authority));
    let with_proxy = || serve(&scratch, &flags).env("HTTPS_PROXY", https);
    for exempt in ["", "192.0.2.0/24"] {
        let complaint = with_proxy().env("NO_PROXY", exempt).fails();
        assert!(complaint.contains("through the proxy") && complaint.contains("certificate"), "{complaint}");
    }
    for working in [with_proxy().env("SSL_CERT_FILE", roots), with_proxy().env("NO_PROXY", ".test, 10.200.0.0/24,")] {
        working.spawn().line_containing("listening on");
    }
}
