//! Seccomp and AppArmor profiles, which have a field and, from before that, an annotation.

use k8s_openapi::api::core::v1::{AppArmorProfile, SeccompProfile};

pub const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
/// Followed by a container's name.
pub const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
/// Followed by a container's name.
pub const CONTAINER_APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

pub const LONGEST_APP_ARMOR_NAME: usize = 4095;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Profile<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(rename = "localhostProfile", skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
}

impl<'a> Profile<'a> {
    pub fn from_app_armor_annotation(value: &'a str) -> Option<Self> {
        match value {
            "unconfined" => Some(Self { kind: "Unconfined", file: None }),
            "runtime/default" => Some(Self { kind: "RuntimeDefault", file: None }),
            _ => Some(Self { kind: "Localhost", file: Some(value.strip_prefix("localhost/")?) }),
        }
    }

    pub fn from_seccomp_annotation(value: &'a str) -> Option<Self> {
        Self::from_app_armor_annotation(if value == "docker/default" { "runtime/default" } else { value })
    }

    /// The field that an AppArmor annotation turns into, if it makes a valid one.
    pub fn app_armor_field_for(annotation: &'a str) -> Option<Self> {
        let is_valid = |file: &str| !file.is_empty() && file.trim() == file && file.len() <= LONGEST_APP_ARMOR_NAME;
        Self::from_app_armor_annotation(annotation).filter(|profile| profile.file.is_none_or(is_valid))
    }
}

impl<'a> From<&'a SeccompProfile> for Profile<'a> {
    fn from(profile: &'a SeccompProfile) -> Self {
        Self { kind: &profile.type_, file: profile.localhost_profile.as_deref() }
    }
}

impl<'a> From<&'a AppArmorProfile> for Profile<'a> {
    fn from(profile: &'a AppArmorProfile) -> Self {
        Self { kind: &profile.type_, file: profile.localhost_profile.as_deref() }
    }
}
