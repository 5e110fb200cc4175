//! Admission webhooks.

use lodger_harness::Request;
use serde_json::{Value, json};

use crate::server::{Answer, Seen, Server, Setup};
use crate::side::{REGISTRATION, Side, compare, only, rule};

/// Behaves as the path says.
pub fn webhook(seen: &Seen) -> Answer {
    let set = |path: &str, value: Value| seen.patch(json!([{"op": "add", "path": path, "value": value}]));
    let trail = seen.body["request"]["object"]["data"]["trail"].as_str().unwrap_or_default();
    match &seen.path[1..] {
        "allow" => seen.reply(json!({"allowed": true})),
        "deny" => seen.deny(),
        "warn" => seen.reply(json!({"allowed": true, "warnings": ["mind \"this\"", "and this"]})),
        "silent" => seen.reply(json!({"allowed": false, "status": null})),
        "coded" => {
            let details = json!({"causes": [{"field": "data", "message": "no"}]});
            seen.reply(json!({"allowed": false, "warnings": ["w"], "status": {"code": 403, "reason": "Forbidden", "details": details}}))
        }
        "empty" => Answer::Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"})),
        "untyped" => seen.reply(json!({"allowed": true, "patch": "W10="})),
        "stranger" => seen.reply(json!({"allowed": true, "uid": "other"})),
        "broken" => Answer::Text(500, "out of order".into()),
        "garbage" => Answer::Text(200, "<html>".into()),
        "huge" => seen.reply(json!({"allowed": true, "warnings": ["w".repeat(4 << 20)]})),
        "hang" => Answer::Hang,
        "misfit" => seen.patch(json!([{"op": "remove", "path": "/no/such"}])),
        "invalid" => set("/data", json!({"bad key": ""})),
        "numbers" => {
            let patch = br#"[{"op": "add", "path": "/data", "value": {"a": "b"}}]"#;
            seen.reply(json!({"allowed": true, "patchType": "JSONPatch", "patch": patch[..]}))
        }
        "unknown" => set("/novel", json!(1)),
        "move" => set("/metadata/namespace", json!("default")),
        "replicas" => set("/spec/minReplicas", json!(2)),
        letter => set("/data", json!({"trail": format!("{trail}{letter}")})),
    }
}

fn note_reviews(side: &Side, server: &Server, case: &str, count: usize) {
    let reviews: Vec<_> = server.take().into_iter().map(|seen| json!([seen.path, seen.query, seen.body])).collect();
    assert_eq!(reviews.len(), count, "{case} at {}: {reviews:?}", side.admin.server());
    side.note(&format!("{case}: reviews"), reviews.into());
}

#[test]
fn answers_are_taken_as_kubernetes_takes_them() {
    let server = Server::start(Setup::default(), webhook);
    let cases = [("warn", 201), ("deny", 400), ("silent", 400), ("coded", 403), ("empty", 500), ("untyped", 500)];
    let patches = [("invalid", 422), ("unknown", 201), ("numbers", 201), ("move", 400)];
    compare("answers", |side| {
        for (sort, cases) in [("mutating", [&cases[..], &patches].concat()), ("validating", cases.to_vec())] {
            let name = |case| format!("{sort}-{case}");
            let hook = |(case, _): &(&'static str, u16)| {
                side.webhook(case, server.at(&format!("/{case}")), only(&name(*case)))
            };
            side.install(sort, &server, cases.iter().map(hook).collect());
            for (case, code) in cases {
                side.expect(&name(case), code, &side.create(&name(case), json!({})));
            }
        }
    });
}

#[test]
fn a_failed_call_follows_the_failure_policy() {
    let server = Server::start(Setup::default(), webhook);
    let cases = ["stranger", "broken", "garbage", "hang"];
    let own = compare("failures", |side| {
        let mut hooks = vec![side.webhook("huge", server.at("/huge"), only("huge"))];
        for (case, policy) in cases.into_iter().flat_map(|case| [(case, "Fail"), (case, "Ignore")]) {
            let name = format!("{case}-{}", policy.to_lowercase());
            let mut hook = side.webhook(&name, server.at(&format!("/{case}")), only(&name));
            (hook["failurePolicy"], hook["timeoutSeconds"]) =
                (json!(policy), json!(if case == "hang" { 1 } else { 30 }));
            hooks.push(hook);
        }
        let mut misfit = side.webhook("misfit", server.at("/misfit"), only("misfit"));
        misfit["failurePolicy"] = json!("Ignore");
        side.install("mutating", &server, [hooks, vec![misfit]].concat());
        for case in cases {
            side.expect(case, 201, &side.create(&format!("{case}-ignore"), json!({})));
            let refusal = side.create(&format!("{case}-fail"), json!({}));
            let message = refusal.json()["message"].as_str().unwrap().to_owned();
            side.note(case, json!([refusal.code, message.split(": ").take(3).collect::<Vec<_>>()]));
            assert!(message.contains("failed calling webhook"), "{message}");
        }
        assert_eq!(side.create("misfit", json!({})).code, 500);
    });
    assert!(own.create("huge", json!({})).text().contains("the reply is longer than"));
}

#[test]
fn reviews_describe_every_operation() {
    let server = Server::start(Setup::default(), webhook);
    compare("reviews", |side| {
        let rules = json!({"rules": [rule("*", "", "v1", "configmaps"), rule("*", "apps", "v1", "deployments/scale")]});
        let mut old_style = side.webhook("b", server.at("/allow"), rules.clone());
        old_style["admissionReviewVersions"] = json!(["v9", "v1beta1"]);
        side.install("mutating", &server, vec![side.webhook("a", server.at("/allow"), rules)]);
        side.install("validating", &server, vec![old_style]);
        let (all, one) = (side.path("configmaps"), side.path("configmaps/one"));
        let object = json!({"metadata": {"name": "one"}, "data": {"a": "b"}});
        let template =
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
        let deployment =
            json!({"metadata": {"name": "d"}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}});
        let deployments = "/apis/apps/v1/namespaces/reviews/deployments";
        side.client.post(deployments, &deployment).ok();
        let patch = |path: &str, patch: Value| {
            Request::new("PATCH", path).body("application/merge-patch+json", patch.to_string())
        };
        let deletion = json!({"propagationPolicy": "Background", "gracePeriodSeconds": 3});
        for (case, request) in [
            (
                "dry run",
                Request::new("POST", &format!("{all}?dryRun=All&fieldManager=m&fieldValidation=Strict")).json(&object),
            ),
            ("create", Request::new("POST", &all).json(&object)),
            ("update", Request::new("PUT", &one).json(&object)),
            ("patch", patch(&one, json!({"data": {"a": "c"}}))),
            ("delete", Request::new("DELETE", &one).json(&deletion)),
            ("scale", patch(&format!("{deployments}/d/scale"), json!({"spec": {"replicas": 2}}))),
        ] {
            side.send(request).ok();
            note_reviews(side, &server, case, 2);
        }
    });
}

#[test]
fn webhooks_that_ask_to_are_called_again() {
    let server = Server::start(Setup::default(), webhook);
    compare("reinvocation", |side| {
        let hook = |name: &str, policy| {
            side.webhook(name, server.at(&format!("/{name}")), json!({"reinvocationPolicy": policy}))
        };
        side.install("mutating", &server, vec![hook("a", "IfNeeded"), hook("b", "Never"), hook("c", "IfNeeded")]);
        let created = side.create("one", json!({}));
        side.expect("created", 201, &created);
        assert_eq!(created.json()["data"]["trail"], "abcac");
    });
}

#[test]
fn only_matching_requests_are_sent() {
    let server = Server::start(Setup::default(), webhook);
    compare("matching", |side| {
        let condition = |expression| json!({"matchConditions": [{"name": "c", "expression": expression}]});
        let mut clustered = rule("*", "*", "*", "configmaps");
        clustered["scope"] = json!("Cluster");
        let older = [rule("CREATE", "autoscaling", "v1", "horizontalpodautoscalers")];
        let hooks = [
            ("a", json!({"namespaceSelector": {"matchLabels": {"tier": "silver"}}})),
            ("b", json!({"namespaceSelector": {"matchLabels": {"tier": "gold"}}})),
            ("c", json!({"rules": [clustered]})),
            ("d", json!({"rules": [rule("*", "*", "*", "configmaps/*")]})),
            ("e", condition("object.metadata.name == 'two' && request.userInfo.username == 'alice'")),
            ("f", condition("object.metadata.name != 'three' || object.no.such")),
            ("g", condition("authorizer.serviceAccount('a', 'b').group('').resource('pods').check('get').allowed()")),
            ("deny", json!({"rules": older, "matchPolicy": "Exact"})),
            ("replicas", json!({"rules": older})),
        ];
        let hooks = hooks.map(|(name, fields)| side.webhook(name, server.at(&format!("/{name}")), fields));
        side.install("mutating", &server, hooks.to_vec());
        assert_eq!(side.create("one", json!({})).ok()["data"]["trail"], "bdf");
        assert_eq!(side.create("two", json!({})).ok()["data"]["trail"], "bdef");
        side.expect("a condition fails", 403, &side.create("three", json!({})));
        server.take();
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"});
        let scaler = json!({"metadata": {"name": "s"}, "spec": {"maxReplicas": 3, "scaleTargetRef": target}});
        let scalers = "/apis/autoscaling/v2/namespaces/matching/horizontalpodautoscalers";
        assert_eq!(side.send(Request::new("POST", scalers).json(&scaler)).ok()["spec"]["minReplicas"], 2);
        note_reviews(side, &server, "equivalent", 1);
    });
}

#[test]
fn connections_and_evictions_are_admitted() {
    let server = Server::start(Setup::default(), webhook);
    compare("connections", |side| {
        side.client.post(&side.path("serviceaccounts"), &json!({"metadata": {"name": "default"}}));
        let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
        lodger_harness::eventually("the pod is made", || side.client.post(&side.path("pods"), &pod).is_success());
        let denied = json!({"rules": [rule("CONNECT DELETE", "", "v1", "pods/*")]});
        let evictions = json!({"rules": [rule("CREATE", "", "v1", "pods/eviction")]});
        let hooks =
            vec![side.webhook("a", server.at("/deny"), denied), side.webhook("b", server.at("/allow"), evictions)];
        side.install("validating", &server, hooks);
        for rest in [
            "exec?command=ls&command=-l&stdout=true",
            "attach?stdin=1&container=c",
            "portforward?ports=80,81",
            "proxy/a/b",
        ] {
            side.expect(rest, 400, &side.send(Request::new("POST", &side.path(&format!("pods/p/{rest}")))));
            note_reviews(side, &server, rest, 1);
        }
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}});
        side.expect("eviction", 201, &side.send(Request::new("POST", &side.path("pods/p/eviction")).json(&eviction)));
        note_reviews(side, &server, "eviction", 1);
    });
}

#[test]
fn a_webhook_cannot_prevent_its_own_removal() {
    let server = Server::start(Setup::default(), webhook);
    compare("removal", |side| {
        let fields = json!({"rules": [rule("*", "admissionregistration.k8s.io", "*", "*")]});
        side.install("validating", &server, vec![side.webhook("a", server.at("/deny"), fields)]);
        side.expect(
            "delete",
            200,
            &side.client.delete(&format!("{REGISTRATION}/validatingwebhookconfigurations/removal")),
        );
    });
}

#[test]
fn certificates_are_verified_as_go_verifies_them() {
    let start = |self_signed, expired| Server::start(Setup { self_signed, expired, ..Setup::default() }, webhook);
    let (plain, pinned, expired) = (start(false, false), start(true, false), start(true, true));
    let named = Server::start(Setup { names: vec!["named.certificates.svc".into()], ..Setup::default() }, webhook);
    let service = |server: &Server| {
        let service =
            json!({"namespace": "certificates", "name": "named", "port": server.address.port(), "path": "/allow"});
        json!({"service": service, "caBundle": server.ca_bundle})
    };
    let url = &plain.at("/allow")["url"];
    let cases = [
        ("pinned", pinned.at("/allow"), 201),
        ("expired", expired.at("/allow"), 500),
        ("other-authority", json!({"url": url, "caBundle": pinned.ca_bundle}), 500),
        ("no-authority", json!({"url": url}), 500),
        ("not-pem", json!({"url": url, "caBundle": "Cg=="}), 500),
        ("service", service(&named), 201),
        ("other-name", service(&plain), 500),
        ("pinned-other-name", service(&pinned), 500),
    ];
    compare("certificates", |side| {
        let alias =
            json!({"metadata": {"name": "named"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
        side.client.post(&side.path("services"), &alias).ok();
        let hooks = cases.iter().map(|(case, client, _)| side.webhook(case, client.clone(), only(case)));
        side.install("validating", &plain, hooks.collect());
        for (case, _, code) in &cases {
            let response = side.create(case, json!({}));
            assert_eq!(response.code, *code, "{case}: {response:?}");
            assert!(*code == 201 || response.text().contains("certificate"), "{case}: {response:?}");
        }
    });
}
