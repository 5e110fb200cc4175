//! The serving certificate before strict verifiers, under Lodger's CA and under an operator's.

use std::fs;

use lodger_harness::{Lodger, Run, Scratch, eventually, tools};

use crate::{BINARY, SECRETS, SHARED, assert_contains, in_project, named, refused};

/// Python 3.13 sets this flag by default.
const STRICT_PYTHON: &str = "
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.wrap_socket(socket.create_connection(('127.0.0.1', int(sys.argv[2]))), server_hostname=sys.argv[3])
";
const OWN_CA: &str = "tls: {caCertFile: ca.crt, caKeyFile: ca.key, names: [lodger.example.com]}";

fn verify_strictly(server: &Lodger, trusted: &str, name: &str) {
    let connect =
        format!("s_client -connect {} -x509_strict -verify_return_error -verify_hostname {name}", server.address());
    for version in ["-tls1_2", "-tls1_3"] {
        Run::new("openssl", &connect).arg(version).arg("-CAfile").arg(trusted).run();
    }
    Run::new("python3", "-c").arg(STRICT_PYTHON).arg(trusted).arg(server.address().port().to_string()).arg(name).run();
}

fn shell(folder: &Scratch, script: &str) {
    Run::new("sh", "-ec").arg(script).current_dir(folder.path("")).run();
}

/// The shell examples of the manual, in order.
fn recipes() -> Vec<String> {
    let page = fs::read_to_string(in_project("certs/README.md")).unwrap();
    page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn the_generated_certificates_pass_strict_verifiers() {
    if !tools::available(&["openssl", "python3"]) {
        return;
    }
    let trusted = format!("{}/ca.crt", SHARED.data_dir());
    verify_strictly(&SHARED, &trusted, "kubernetes.default.svc");
    let served = Run::new("openssl", &format!("s_client -connect {}", SHARED.address())).run();
    Run::new("openssl", "verify -x509_strict -purpose sslserver -verify_ip 127.0.0.1 -CAfile")
        .arg(&trusted)
        .stdin(served)
        .run();
}

#[test]
fn an_operators_own_ca_signs_the_serving_certificate() {
    if !tools::available(&["openssl", "python3"]) {
        return;
    }
    let (folder, [alone, under_root, _]) = (Scratch::new("ca"), <[String; 3]>::try_from(recipes()).unwrap());
    let from_key = "openssl req -x509 -key ca.key -subj /CN=a -addext keyUsage=critical,keyCertSign -out ca.crt";
    let mut server = crate::start();
    for (script, trusted) in [
        (alone, "ca.crt"),
        (format!("mv ca.crt root.crt; mv ca.key root.key; {under_root}"), "root.crt"),
        (format!("openssl ecparam -genkey -name secp384r1 -out ca.key; {from_key}"), "ca.crt"),
        (format!("openssl genrsa -traditional -out ca.key; {from_key}; sed -i 's/$/\\r/' ca.key ca.crt"), "ca.crt"),
        (format!("openssl genpkey -algorithm ed25519 -out ca.key; {from_key}"), "ca.crt"),
    ] {
        shell(&folder, &script);
        server.restart_with(&["--config", &folder.write("lodger.yaml", OWN_CA)]);
        verify_strictly(&server, &folder.path(trusted), "lodger.example.com");
        assert_contains(&server.cli("tenant list").run(), &["default"]);
    }
}

#[test]
fn a_ca_that_cannot_serve_is_refused() {
    if !tools::available(&["openssl"]) {
        return;
    }
    let folder = Scratch::new("ca");
    folder.write("lodger.yaml", OWN_CA);
    let make = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=a -keyout ca.key -out ca.crt";
    for (script, cause) in [
        ("true".to_owned(), "cannot read"),
        (format!("{make} -addext basicConstraints=CA:false"), "not a CA's"),
        (format!("{make} -addext keyUsage=digitalSignature"), "keyCertSign"),
        (format!("{make}; openssl genpkey -algorithm ed25519 -out ca.key"), "not the first certificate's"),
        (format!("{make}; openssl genpkey -algorithm ed25519 -aes256 -pass pass:abcd -out ca.key"), "unencrypted"),
    ] {
        shell(&folder, &script);
        let serve = Run::new(BINARY, "serve --config lodger.yaml --listen 127.0.0.1:0").current_dir(folder.path(""));
        refused(serve, &[cause, "ca.crt"]);
    }
}

#[test]
fn an_operators_files_reload_under_open_connections() {
    if !tools::available(&["openssl"]) {
        return;
    }
    let (folder, [ca, _, serving]) = (Scratch::new("ca"), <[String; 3]>::try_from(recipes()).unwrap());
    let make_root = format!("{}; cat root.key >> root.crt", ca.trim().replace("ca.", "root."));
    shell(&folder, &format!("{ca}\n{make_root}\n{serving}"));
    let files = "caCertFile: ca.crt, caKeyFile: ca.key, certFile: tls.crt, keyFile: tls.key";
    let config = |more| folder.write("lodger.yaml", format!("domain: k8s.example.com\ntls: {{{files}{more}}}"));
    let mut server = Lodger::start(BINARY, &["--config", &config(", clientsTrust: root.crt")]);
    let (public, inner) = (server.tenant("acme"), server.default_tenant());
    assert!(public.authority() != inner.authority() && !public.authority().contains("KEY"));
    public.kubectl("get namespaces").run();
    inner.asking_for("kubernetes.default.svc").ready().unwrap();
    let clients = [public.client(), inner.client()];
    let watches = clients.each_ref().map(|client| client.stream(&format!("{SECRETS}?watch=1")));
    refused(server.cli("certs rotate ca"), &["operator's", "ca.crt"]);

    shell(&folder, "openssl genpkey -algorithm ed25519 -out tls.key");
    eventually("the mismatch is told", || {
        server.cli("certs check").output().stderr.contains("not the first certificate's")
    });
    public.ready().unwrap();
    shell(&folder, &format!("{ca}\n{make_root}\n{serving}\nsed -i '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/' tls.crt tls.key"));
    eventually("the new files are in use", || server.cli("certs check").try_run());
    assert!(public.ready().is_err() && inner.ready().is_err());
    server.kubeconfig("tenant kubeconfig acme").ready().unwrap();
    let authority = fs::read_to_string(folder.path("ca.crt")).unwrap();
    for (client, mut watch) in clients.iter().zip(watches) {
        let bundle =
            || client.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").ok()["data"]["ca.crt"].take();
        eventually("pods are given the new CA", || bundle() == authority);
        client.post(SECRETS, &named("a")).ok();
        assert_eq!(watch.event()["type"], "ADDED");
    }
    server.restart_with(&["--config", &config("")]);
    assert!(!server.cli("tenant kubeconfig acme").run().contains("certificate-authority"));
}
