//! What revocations and rotations do to streams from the host, and to pods' tokens; and Lodger's own way into
//! the host.

mod kubeconfigs;

use lodger_harness::{Credential, eventually};
use serde_json::json;

use crate::world::{Mode, World, plain_pod};

#[test]
fn streams_end_with_their_credential_and_pods_are_given_new_tokens() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let (lodger, tenant) = (&world.lodger, world.tenant("revoked"));
    tenant.run(&[plain_pod("web")]);
    let jo = lodger.kubeconfig("tenant kubeconfig revoked --user jo --group system:masters");
    let mut log = jo.client().stream("/api/v1/namespaces/default/pods/web/log?follow=true");
    let shells = ["true", "false"].map(|websockets| {
        let exec = jo.kubectl("exec web -- sh -c 'echo in; exec sleep 900'");
        let mut shell = exec.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets).spawn();
        assert_eq!(shell.line(), "in");
        shell
    });
    lodger.cli("tenant revoke revoked --user jo").run();
    eventually("the log ends", || log.line().is_none());
    shells.into_iter().for_each(|shell| drop(shell.wait()));

    let in_pod = || tenant.shell("web", "cat /var/run/secrets/kubernetes.io/serviceaccount/token");
    let code = |token: &str| jo.with(Credential::Token(token.to_owned())).client().get("/api").code;
    let mut token = in_pod();
    for (command, old_code) in [
        ("certs rotate token-key --tenant revoked", 200),
        ("tenant revoke revoked --user system:serviceaccount:default:default", 401),
    ] {
        lodger.cli(command).run();
        assert_eq!(code(&token), old_code);
        let mut nudges = 0;
        token = eventually("the pod has a new token", || {
            // A change to the pod has the kubelet look at its volumes now.
            nudges += 1;
            tenant
                .api
                .client()
                .patch(
                    "/api/v1/namespaces/default/pods/web",
                    &json!({"metadata": {"labels": {"n": nudges.to_string()}}}),
                )
                .ok();
            Some(in_pod()).filter(|new| *new != token)
        });
        assert_eq!(code(&token), 200);
    }
}
