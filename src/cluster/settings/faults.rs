//! A Tenant's `spec.faults`: the rules by which its clients' requests fail on purpose.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::request::{Target, Verb};
use crate::schema::field::{Path, Report};
use crate::schema::names;

const MAX_ITEMS: usize = 100;
const LONGEST_DELAY: Duration = Duration::from_secs(3600);
const ALL_VERBS: &[&str] = &["create", "update", "patch", "delete", "deletecollection", "get", "list", "watch"];
const WRITES: &[&str] = ALL_VERBS.split_at(5).0;

/// What happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[non_exhaustive]
pub enum Fault {
    /// A write gets 409, and is not made
    #[value(alias = "409")]
    Conflict,
    /// The request gets 429, with Retry-After
    #[value(alias = "429")]
    TooManyRequests,
    /// The request gets 500, and a write is not made
    #[value(alias = "500")]
    InternalError,
    /// The request is served after the delay
    Delay,
    /// A write is made, and its stream or connection is closed with no reply
    LostReply,
    /// A watch breaks off
    CutWatch,
    /// A watch gets each event late, by the delay or more
    LateWatch,
    /// A watch ends with 410, so that its client has to list again
    ExpiredWatch,
}

impl Fault {
    /// The verbs that it can happen to.
    fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Conflict | Self::LostReply => WRITES,
            Self::TooManyRequests | Self::InternalError | Self::Delay => ALL_VERBS,
            Self::CutWatch | Self::LateWatch | Self::ExpiredWatch => &["watch"],
        }
    }

    /// Whether it can happen to a watch that is open already.
    pub(crate) fn is_of_streams(self) -> bool {
        self.verbs() == ["watch"]
    }
}

/// Which requests fail, and how. An empty list matches everything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FaultRule {
    /// What happens to a request
    pub fault: Fault,
    /// The users whose requests match, after any impersonation
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[arg(long = "user", value_name = "USER")]
    pub users: Vec<String>,
    /// The verbs that match, as in RBAC
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[arg(long = "verb", value_name = "VERB", value_delimiter = ',')]
    pub verbs: Vec<String>,
    /// The resources that match, such as pods, pods/status or deployments.apps
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[arg(long = "resource", value_name = "RESOURCE", value_delimiter = ',')]
    pub resources: Vec<String>,
    /// The namespaces that match
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[arg(long = "namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// How many matching requests pass first
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[arg(long, value_name = "N")]
    pub skip: Option<u32>,
    /// How many faults the rule causes; with none, there is no end
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[arg(long, value_name = "N")]
    pub count: Option<u32>,
    /// The chance that a matching request fails, above 0 and up to 1; with none, each does
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[arg(long, value_name = "P")]
    pub probability: Option<f64>,
    /// Decides which requests the probability picks; by default, 0
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// How long a request or an event is held back, or a watch lasts before it ends, such as 250ms
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[arg(long, value_name = "DURATION")]
    pub delay: Option<Delay>,
}

impl FaultRule {
    /// A rule that matches every request that the fault can happen to.
    pub fn new(fault: Fault) -> Self {
        let (users, verbs, resources, namespaces, skip, count, probability, seed, delay) = Default::default();
        Self { fault, users, verbs, resources, namespaces, skip, count, probability, seed, delay }
    }

    pub(crate) fn matches(&self, user: &str, verb: Verb, target: &Target) -> bool {
        let among = |list: &[String], own: &str| list.is_empty() || list.iter().any(|listed| listed == own);
        let is_target = |written: &String| {
            let (resource, group, subresource) = parts(written);
            (resource, subresource) == (target.resource.as_str(), target.subresource.as_str())
                && group.is_none_or(|group| group == target.group)
        };
        self.fault.verbs().contains(&verb.as_str())
            && among(&self.verbs, verb.as_str())
            && among(&self.users, user)
            && among(&self.namespaces, &target.namespace)
            && (self.resources.is_empty() || self.resources.iter().any(is_target))
    }

    pub(crate) fn check_all(rules: &[Self], path: &Path, report: &mut Report) {
        report.max_items(path, rules.len(), MAX_ITEMS);
        rules.iter().enumerate().for_each(|(at, rule)| rule.check(&path.index(at), report));
    }

    fn check(&self, path: &Path, report: &mut Report) {
        let lists = [&self.users, &self.verbs, &self.resources, &self.namespaces];
        for (field, list) in ["users", "verbs", "resources", "namespaces"].into_iter().zip(lists) {
            report.max_items(&path.child(field), list.len(), MAX_ITEMS);
            for (at, text) in list.iter().enumerate() {
                let path = path.child(field).index(at);
                match field {
                    _ if text == "*" => report.invalid(&path, text, "leave the list out to match everything"),
                    "users" => drop(report.require(&path, text)),
                    "verbs" => report.required_one_of(&path, text, self.fault.verbs()),
                    "namespaces" => report.check(&path, text, names::dns_label),
                    _ if is_resource(text) => {}
                    _ => report.invalid(&path, text, "must be a plural such as pods, pods/status or deployments.apps"),
                }
            }
        }
        if let Some(probability) = self.probability.filter(|own| !(*own > 0.0 && *own <= 1.0)) {
            report.invalid(&path.child("probability"), probability, "must be above 0, and at most 1");
        }
        if self.seed.is_some() && self.probability.is_none() {
            report.forbidden(&path.child("seed"), "it needs a probability");
        }
        if self.count == Some(0) {
            report.invalid(&path.child("count"), 0, "must be at least 1");
        }
        if matches!(self.fault, Fault::Delay | Fault::LateWatch) && self.delay.is_none() {
            report.required(&path.child("delay"), "say how long, such as 250ms");
        }
    }
}

/// Splits `resource[.group][/subresource]`.
fn parts(written: &str) -> (&str, Option<&str>, &str) {
    let (qualified, subresource) = written.split_once('/').unwrap_or((written, ""));
    let (resource, group) = qualified.split_once('.').map_or((qualified, None), |(own, group)| (own, Some(group)));
    (resource, group, subresource)
}

fn is_resource(written: &str) -> bool {
    let (resource, group, subresource) = parts(written);
    names::dns_label(resource).is_empty()
        && group.is_none_or(|group| names::dns_subdomain(group).is_empty())
        && (!written.contains('/') || names::dns_label(subresource).is_empty())
}

/// A time of up to an hour, written like `250ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Delay(pub Duration);

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let length = text.parse::<SignedDuration>().ok().and_then(|length| Duration::try_from(length).ok());
        let delay = length.filter(|length| *length <= LONGEST_DELAY).map(Self);
        delay.ok_or_else(|| format!("{text:?} is not a delay of up to an hour, such as 250ms or 2s"))
    }
}

impl Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl TryFrom<String> for Delay {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Delay> for String {
    fn from(delay: Delay) -> Self {
        delay.to_string()
    }
}
