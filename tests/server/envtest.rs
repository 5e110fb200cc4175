//! The stand-ins for envtest's kube-apiserver and etcd, started as envtest starts them.

use lodger_harness::{Background, Credential, Kubeconfig, Run, Scratch, eventually, free_port};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::{BINARY, assert_contains, named, who};

struct ControlPlane {
    folder: String,
    port: u16,
    etcd_url: String,
    users: CertifiedIssuer<'static, KeyPair>,
    _etcd: Background,
}

impl ControlPlane {
    fn new() -> Self {
        let (scratch, etcd_port) = (Scratch::of_process(), free_port());
        let (folder, etcd_url) = (scratch.subfolder(), format!("http://127.0.0.1:{etcd_port}"));
        assert_eq!(Run::new(BINARY, "envtest").arg(&folder).run().trim_end(), folder);
        let flags = format!("--listen-client-urls={etcd_url} --data-dir={folder}/data --unsafe-no-fsync=true");
        let etcd = Run::new(format!("{folder}/etcd"), &flags).spawn();
        eventually("etcd listens", || std::net::TcpStream::connect(("127.0.0.1", etcd_port)).is_ok());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let users = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        scratch.write(&format!("{folder}/users.crt"), users.pem());
        scratch.write(
            &format!("{folder}/tokens.key"),
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem(),
        );
        Self { folder, port: free_port(), etcd_url, users, _etcd: etcd }
    }

    fn api_server(&self, flags: &str) -> Run {
        let Self { folder, port, etcd_url, .. } = self;
        let usual = format!(
            "--bind-address=127.0.0.1 --secure-port={port} --etcd-servers={etcd_url} --cert-dir={folder} \
             --client-ca-file={folder}/users.crt --service-account-signing-key-file={folder}/tokens.key \
             --service-account-key-file={folder}/tokens.key --service-account-issuer=https://issuer.test \
             --service-cluster-ip-range=10.7.0.0/24 --authorization-mode=RBAC --allow-privileged=true {flags}"
        );
        Run::new(format!("{folder}/kube-apiserver"), &usual)
    }

    /// Waits until the server is ready for a new user.
    fn user(&self, name: &str, group: &str) -> Kubeconfig {
        let (mut subject, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        subject.distinguished_name.push(DnType::CommonName, name);
        subject.distinguished_name.push(DnType::OrganizationName, group);
        let certificate = subject.signed_by(&key, &self.users).unwrap().pem();
        eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        let authority = std::fs::read_to_string(format!("{}/apiserver.crt", self.folder)).unwrap();
        let credential = Credential::Certificate { certificate, key: key.serialize_pem() };
        let user = Kubeconfig::new(&format!("https://127.0.0.1:{}", self.port), &authority, credential);
        eventually("it is ready", || user.ready());
        user
    }
}

fn pod() -> Value {
    json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "web"}]}})
}

const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
fn it_is_a_bare_api_server_with_the_users_keys_and_range_that_it_is_given() {
    let plane = ControlPlane::new();
    let flags = "--disable-admission-plugins=ServiceAccount --enable-admission-plugins=AlwaysPullImages";
    let server = plane.api_server(flags).spawn();
    let (admin, jo) = (plane.user("admin", "system:masters"), plane.user("jo", "team"));
    assert_eq!(who(&jo).unwrap()["groups"], json!(["team", "system:authenticated"]));
    assert_eq!(jo.client().get(PODS).code, 403);

    let client = admin.client();
    let listed = |resource: &str| client.get(&format!("/api/v1/{resource}")).ok()["items"].take();
    assert_eq!(listed("serviceaccounts"), json!([]));
    assert_eq!(
        listed("services").as_array().unwrap().iter().map(|own| &own["spec"]["clusterIP"]).collect::<Vec<_>>(),
        ["10.7.0.1"]
    );
    let mut tagged = pod();
    tagged["spec"]["containers"][0]["image"] = "web:1".into();
    let spec = client.post(PODS, &tagged).ok()["spec"].take();
    assert_eq!(json!([spec["serviceAccountName"], spec["containers"][0]["imagePullPolicy"]]), json!([null, "Always"]));

    let robot = admin.service_account("default", "robot", json!([]));
    assert_eq!(who(&robot).unwrap()["username"], "system:serviceaccount:default:robot");
    assert_eq!(client.get("/.well-known/openid-configuration").ok()["issuer"], "https://issuer.test");
    client.post("/api/v1/namespaces", &named("doomed")).ok();
    client.delete("/api/v1/namespaces/doomed").ok();

    // The data lasts as long as etcd's folder, and no controller has removed the namespace meanwhile.
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(server.id().cast_signed()).unwrap(),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    assert_eq!(server.wait().code, Some(0));
    let _server = plane.api_server(flags).spawn();
    let client = plane.user("admin", "system:masters").client();
    assert_eq!(client.get("/api/v1/namespaces/doomed").ok()["status"]["phase"], "Terminating");
    assert!(who(&robot).is_ok());
}

#[test]
fn a_variable_adds_nodes() {
    let plane = ControlPlane::new();
    let _server = plane.api_server("").env("LODGER_NODES", "1").spawn();
    let client = plane.user("admin", "system:masters").client();
    eventually("a pod can be made", || client.post(PODS, &pod()).is_success());
    eventually("it runs", || client.get(&format!("{PODS}/web")).ok()["status"]["phase"] == "Running");
}

#[test]
fn a_flag_that_cannot_be_honoured_is_refused_by_name() {
    let plane = ControlPlane::new();
    for (flag, name) in [
        ("--encryption-provider-config=file", "--encryption-provider-config"),
        ("--authorization-mode=AlwaysAllow", "--authorization-mode"),
        ("--enable-admission-plugins=NodeRestriction", "NodeRestriction"),
        ("--service-cluster-ip-range=fd00::/108", "--service-cluster-ip-range"),
    ] {
        assert_contains(&plane.api_server(flag).fails(), &[name]);
    }
    // envtest passes this flag to a server whose help has it.
    assert!(!plane.api_server("--help").run().contains("insecure-port"));
}
