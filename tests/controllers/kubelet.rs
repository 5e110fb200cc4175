//! Plays the kubelet by writing pod status, and looks back over what happened to the pods.

use std::collections::BTreeMap;

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::stage::{Stage, is_deleting, pod};

pub const PODS: &str = "v1/pods";

/// A workload's `spec`, with a template and a selector for `app=web` added.
pub fn workload(mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    spec["template"] = web_pod(spec["template"]["spec"].take());
    json!({"spec": spec})
}

pub fn web_pod(spec: Value) -> Value {
    let mut pod = pod(spec, json!({}));
    pod["metadata"] = json!({"labels": {"app": "web"}});
    pod
}

pub fn new_image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}})
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("a name")
}

pub fn image(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().expect("an image")
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True" && !is_deleting(pod)
}

/// A status without its times and hashes, and with its conditions by type.
pub fn outcome(object: &Value) -> Value {
    let mut status = object["status"].clone();
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let brief = |it: &Value| (it["type"].as_str().expect("a type").to_owned(), json!([it["status"], it["reason"]]));
    status["conditions"] = Value::Object(conditions.map(brief).collect());
    status
        .as_object_mut()
        .expect("a status")
        .retain(|field, _| !field.ends_with("Time") && !field.ends_with("Revision"));
    status
}

/// The fields of a pod that its controller chooses, where `hashed` names the labels whose values differ by cluster.
pub fn identity(pod: &Value, hashed: &[&str]) -> Value {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let mut labels = metadata["labels"].clone();
    hashed.iter().for_each(|label| labels[label] = labels[label].is_string().into());
    let owner = &metadata["ownerReferences"][0];
    json!([
        [labels, metadata["annotations"], metadata["finalizers"], metadata["generateName"]],
        [owner["kind"], owner["controller"], owner["blockOwnerDeletion"]],
        [spec["hostname"], spec["subdomain"], spec["containers"][0]["env"], spec["affinity"]],
    ])
}

impl Stage {
    pub fn pods(&self) -> Vec<Value> {
        self.here(PODS).list()
    }

    /// Waits until so many pods have neither ended nor been deleted, and gives them.
    #[track_caller]
    pub fn await_active(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} pods are active"), || {
            let mut pods = self.pods();
            pods.retain(|pod| {
                !is_deleting(pod) && matches!(pod["status"]["phase"].as_str(), Some("Pending" | "Running"))
            });
            if pods.len() == count { Ok(pods) } else { Err(pods.len()) }
        })
    }

    /// The pod may have gone, or been replaced by one of the same name.
    pub fn report(&self, pod: &Value, status: Value) {
        let target = format!("{}/{}/status", self.here(PODS).path, name(pod));
        let response =
            self.client.patch(&target, &json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}));
        assert!(matches!(response.code, 200 | 404 | 409 | 422), "{}", response.text());
    }

    pub fn start(&self, pod: &Value) {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": jiff::Timestamp::now()});
        self.report(pod, json!({"phase": "Running", "conditions": [ready]}));
    }

    /// It ended long ago, so that a Job's delay after a failure is over.
    pub fn exit(&self, pod: &Value, code: i32) {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": "2020-01-01T00:00:00Z"}});
        let container =
            json!({"name": "app", "image": "app:1", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        self.report(
            pod,
            json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container]}),
        );
    }

    /// Gives each pending pod to `run`, until the object passes a test.
    #[track_caller]
    pub fn run_until(
        &self,
        (resource, name): (&str, &str),
        run: impl Fn(&Value),
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{resource}/{name} is as expected"), || {
            let object = self.here(resource).get(name).expect("it exists");
            if test(&object) {
                return Ok(object);
            }
            self.pods().iter().filter(|pod| pod["status"]["phase"] == "Pending").for_each(&run);
            Err(object["status"].to_string())
        })
    }

    /// Starts pods until the workload `web` has seen its spec and has these fields in its status.
    #[track_caller]
    pub fn settle(&self, resource: &str, status: Value) -> Value {
        self.run_until((resource, "web"), |pod| self.start(pod), |object| has_status(object, &status))
    }

    /// A node that has room for no pod, so that the scheduler leaves it alone.
    pub fn add_node(&self, name: &str, labels: Value) -> String {
        let name = format!("{}-{name}", self.namespace);
        self.cluster_wide("v1/nodes").create(&name, json!({"metadata": {"labels": labels}}));
        name
    }

    /// Waits for an Event, and gives its message.
    #[track_caller]
    pub fn await_event(&self, kind: &str, reason: &str) -> String {
        eventually(&format!("a {kind} has the Event {reason}"), || {
            let events = self.here("v1/events").list();
            let event =
                events.iter().find(|event| event["involvedObject"]["kind"] == kind && event["reason"] == reason)?;
            event["message"].as_str().map(String::from)
        })
    }

    /// Gives what `act` gives, and the pods as they stood after each change that came about meanwhile.
    pub fn film<T>(&self, act: impl FnOnce() -> T) -> (T, Vec<Vec<Value>>) {
        let before = self.start_film();
        (act(), self.end_film(&before))
    }

    pub fn start_film(&self) -> Value {
        self.client.get(&self.here(PODS).path).ok()
    }

    pub fn end_film(&self, before: &Value) -> Vec<Vec<Value>> {
        let pods = self.here(PODS);
        let last = pods.create("last-frame", pod(json!({}), json!({})));
        pods.delete("last-frame");
        let revision = before["metadata"]["resourceVersion"].as_str().expect("a revision");
        let mut watch = self.client.stream(&format!("{}?watch=1&resourceVersion={revision}", pods.path));
        let uid = |pod: &Value| pod["metadata"]["uid"].to_string();
        let mut present: BTreeMap<_, _> =
            before["items"].as_array().expect("a list").iter().map(|pod| (uid(pod), pod.clone())).collect();
        let events = std::iter::repeat_with(|| watch.event()).take_while(|event| uid(&event["object"]) != uid(&last));
        let frames = events.map(|event| {
            match event["type"].as_str() {
                Some("DELETED") => present.remove(&uid(&event["object"])),
                _ => present.insert(uid(&event["object"]), event["object"].clone()),
            };
            let mut frame: Vec<_> = present.values().cloned().collect();
            frame.sort_by(|one, other| name(one).cmp(name(other)));
            frame
        });
        frames.collect()
    }
}

/// Whether an object has seen its spec, and has these fields in its status.
pub fn has_status(object: &Value, fields: &Value) -> bool {
    let status = &object["status"];
    status["observedGeneration"] == object["metadata"]["generation"]
        && fields.as_object().expect("fields").iter().all(|(field, value)| status[field] == *value)
}

/// The fewest pods that were ready, and the most that there were.
pub fn extremes(frames: &[Vec<Value>]) -> (usize, usize) {
    let counts = |test: fn(&Value) -> bool| frames.iter().map(move |pods| pods.iter().filter(|pod| test(pod)).count());
    (counts(is_ready).min().expect("a change"), counts(|pod| !is_deleting(pod)).max().expect("a change"))
}
