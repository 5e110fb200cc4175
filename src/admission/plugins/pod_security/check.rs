//! The input and the result of one Pod Security check.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// A pod, and the standard that it is checked against.
pub(super) struct Pod<'a> {
    pub is_restricted: bool,
    /// The minor version of the standard. Absent for the latest.
    pub minor: Option<u64>,
    pub metadata: &'a ObjectMeta,
    pub spec: &'a PodSpec,
    pub containers: Vec<Cow<'a, Container>>,
}

impl Pod<'_> {
    /// Whether the standard is that of this release or a later one.
    pub fn since(&self, minor: u64) -> bool {
        self.minor.is_none_or(|own| own >= minor)
    }

    pub fn is_restricted(&self) -> bool {
        self.is_restricted
    }

    /// Whether a rule of the restricted level that came with this release, and is about Linux, applies.
    pub fn is_restricted_on_linux(&self, minor: u64) -> bool {
        let is_exempt = self.since(25) && self.spec.os.as_ref().is_some_and(|os| os.name == "windows");
        self.is_restricted() && self.since(minor) && !is_exempt
    }
}

pub(super) type Check = fn(&Pod) -> Option<Violation>;

#[derive(Debug)]
pub(super) struct Violation {
    pub reason: &'static str,
    pub detail: String,
}
