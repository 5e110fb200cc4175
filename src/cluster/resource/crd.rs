//! What a resource keeps of the CustomResourceDefinition that it comes from.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::WebhookConversion;

use crate::cluster::interner::Digest;
use crate::kinds::custom::Version;

/// One version of a CRD.
pub struct CrdInfo {
    pub version: Arc<Version>,
    /// The warning that every request for this version gets.
    pub deprecation: Option<String>,
    pub(crate) family: Arc<CrdVersions>,
}

impl CrdInfo {
    /// The digest of the whole CRD.
    pub(crate) fn digest(&self) -> Digest {
        self.family.digest
    }
}

/// All versions of one definition.
pub struct CrdVersions {
    pub digest: Digest,
    pub versions: Vec<Arc<Version>>,
    /// The name of the CRD.
    pub name: String,
    pub stored: Arc<Version>,
    /// Absent if the versions differ only in `apiVersion`.
    pub webhook: Option<WebhookConversion>,
}
