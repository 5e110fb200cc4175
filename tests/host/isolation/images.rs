//! A private image in the node's cache, from a real registry with a password.

use std::net::{TcpListener, TcpStream};

use lodger_harness::{Daemon, Image, Run, Scratch, eventually, tools};
use serde_json::json;

use super::isolated;
use crate::world::{Mode, World, plain_pod, pod};

/// Starts Debian's `docker-registry` with the login `user:secret`, and pushes `private:1` to it. Returns its address.
fn registry(scratch: &Scratch) -> (Daemon, String) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let logins = scratch.write("logins", Run::new(tools::path("htpasswd"), "-Bbn user secret").run());
    let config = json!({
        "version": "0.1", "http": {"addr": address}, "storage": {"filesystem": {"rootdirectory": scratch.path("images")}},
        "auth": {"htpasswd": {"realm": "test", "path": logins}},
    });
    let mut command = scratch.command(tools::path("docker-registry"));
    command.arg("serve").arg(scratch.write("registry.yaml", config.to_string()));
    let mut daemon = Daemon::start(command, scratch.path("registry.log"));
    daemon.await_that("the registry listens", |_| TcpStream::connect(&address));

    let curl = |arguments: &str| Run::new(tools::path("curl"), &format!("-fsS --noproxy * -u user:secret {arguments}"));
    let (root, media) = (format!("http://{address}/v2/private"), "application/vnd.oci.image");
    let push = |blob: &[u8], kind: &str| {
        let digest = format!("sha256:{:.64}", Run::new(tools::path("sha256sum"), "").stdin(blob).run());
        let location = curl(&format!("-X POST -w %header{{location}} {root}/blobs/uploads/")).run();
        let upload =
            format!("-X PUT -H Content-Type:application/octet-stream --data-binary @- {location}&digest={digest}");
        curl(&upload).stdin(blob).run();
        json!({"mediaType": format!("{media}.{kind}"), "digest": digest, "size": blob.len()})
    };
    let [config, layer] = Image::new("private").blobs();
    let manifest = json!({"schemaVersion": 2, "config": push(&config, "config.v1+json"), "layers": [push(&layer, "layer.v1.tar")]});
    let upload = format!("-X PUT -H Content-Type:{media}.manifest.v1+json --data-binary @- {root}/manifests/1");
    curl(&upload).stdin(manifest.to_string()).run();
    (daemon, address)
}

#[test]
fn an_image_that_another_tenant_has_pulled_needs_its_password_all_the_same() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    if !tools::available(&["docker-registry", "htpasswd", "curl"]) {
        return;
    }
    let scratch = Scratch::new("registry");
    let (_registry, address) = registry(&scratch);
    let (owner, thief, image) =
        (world.tenant("image-owner"), world.tenant("image-thief"), format!("{address}/private:1"));
    let login = format!("--docker-server {address} --docker-username user --docker-password secret");
    owner.kubectl(&format!("create secret docker-registry login {login}")).run();
    owner.run(&[pod("web", json!({"imagePullSecrets": [{"name": "login"}]}), json!({"image": image}))]);

    let borrowing =
        |policy: &str| pod(&policy.to_lowercase(), json!({}), json!({"image": image, "imagePullPolicy": policy}));
    thief.apply(&[borrowing("Never"), borrowing("IfNotPresent")]).run();
    for name in ["never", "ifnotpresent"] {
        eventually("the registry refuses it", || {
            let status = thief.get("pods", name)["status"].to_string();
            if status.contains("401 Unauthorized") { Ok(()) } else { Err(status) }
        });
    }
    let diagnosis = world.lodger.cli("doctor image-thief").output().stdout;
    assert!(diagnosis.contains(&image) && diagnosis.contains("isolation.cachedImages"), "{diagnosis}");

    thief.run(&[plain_pod("cached")]);
    let swap = json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    assert!(thief.kubectl("patch pod cached -p").arg(swap.to_string()).fails().contains("isolation.cachedImages"));
    thief.kubectl(&format!("debug cached --image {image} --image-pull-policy Never --profile baseline")).run();
    assert_eq!(thief.copy_of("pods", "cached")["spec"]["ephemeralContainers"][0]["imagePullPolicy"], "Always");

    // The node does have it.
    isolated(world, "image-guest", json!({"cachedImages": [image]})).run(&[borrowing("Never")]);
}
