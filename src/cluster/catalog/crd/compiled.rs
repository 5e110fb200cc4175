//! A stored CustomResourceDefinition, turned into resources.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionStatus;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cluster::Resource;
use crate::cluster::blocking_pool::run_blocking;
use crate::cluster::interner::{Digest, Interner};
use crate::cluster::resource::{CrdInfo, CrdVersions};
use crate::kinds::custom::{CustomVersion, preference};
use crate::kinds::definition::status::is_established;
use crate::kinds::definition::{Names, Spec, VersionSpec};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::schema::catalog::{ResourceInfo, SubresourceInfo};
use crate::store::Object;

static COMPILED: LazyLock<Interner<Compiled>> = LazyLock::new(Interner::default);

/// The data that is memoized on each revision of a CRD.
#[derive(Default)]
pub struct CrdSummary {
    pub accepted: Names,
    /// Whether it has all the names that it asks for.
    pub has_names: bool,
    /// Absent until it is established.
    pub compiled: Option<Arc<Compiled>>,
}

pub struct Compiled {
    pub digest: Digest,
    pub served: Vec<Arc<Resource>>,
    /// The storage version, which need not be served.
    pub stored: Arc<Resource>,
}

impl CrdSummary {
    pub fn of(definition: &Object) -> Arc<Self> {
        definition.memo(|definition| {
            run_blocking(|| Self::read(definition)).unwrap_or_else(|error| {
                tracing::warn!(definition = definition.name(), "a definition cannot be served: {error}");
                Self::default()
            })
        })
    }

    fn read(definition: &Object) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Stored<'a> {
            #[serde(borrow)]
            spec: &'a RawValue,
            status: CustomResourceDefinitionStatus,
        }
        #[derive(Deserialize)]
        struct Wanted {
            names: Names,
        }
        let Stored { spec, status } = definition.view()?;
        let (established, accepted) = (is_established(&status), status.accepted_names.unwrap_or_default());
        let digest = Digest::of([spec.get(), &serde_json::to_string(&accepted)?]);
        let compiled = match COMPILED.find(digest) {
            _ if !established => None,
            None => Some(COMPILED.keep(digest, Compiled::new(digest, &serde_json::from_str(spec.get())?, &accepted)?)),
            known => known,
        };
        Ok(Self { has_names: serde_json::from_str::<Wanted>(spec.get())?.names == accepted, accepted, compiled })
    }
}

impl Compiled {
    fn new(digest: Digest, spec: &Spec, names: &Names) -> serde_json::Result<Self> {
        let compile = |version| CustomVersion::new(&spec.group, version).map(Arc::new);
        let versions = spec.versions().iter().map(compile).collect::<Result<Vec<_>, _>>()?;
        let storage = spec.versions().iter().position(|version| version.storage);
        let storage = storage.ok_or_else(|| serde::de::Error::custom("it has no storage version"))?;
        let webhook = spec.conversion.webhook.clone().filter(|_| spec.conversion.strategy == "Webhook");
        let name = format!("{}.{}", spec.names.plural, spec.group);
        let family = Arc::new(CrdVersions { digest, name, stored: versions[storage].clone(), versions, webhook });
        let resource = |(declared, version): (&VersionSpec, &Arc<CustomVersion>)| {
            let deprecation = declared.deprecated.then(|| deprecation(spec, declared));
            let defined = CrdInfo { version: version.clone(), deprecation, family: family.clone() };
            let info = info(spec, names, declared, &family.stored.api_version);
            Arc::new(Resource::defined(&spec.group, &declared.name, info, names.list_kind.text(), defined))
        };
        let all: Vec<_> = spec.versions().iter().zip(&family.versions).map(resource).collect();
        let served = all.iter().zip(spec.versions()).filter(|(_, declared)| declared.served);
        Ok(Self {
            digest,
            served: served.map(|(resource, _)| resource.clone()).collect(),
            stored: all[storage].clone(),
        })
    }
}

fn info(spec: &Spec, names: &Names, version: &VersionSpec, stored_as: &str) -> ResourceInfo {
    let words = |text: &str| text.split(' ').map(String::from).collect();
    let subresource = |name: &str, group: &str, version: &str, kind: &str| SubresourceInfo {
        name: name.to_owned(),
        group: group.to_owned(),
        version: version.to_owned(),
        kind: kind.to_owned(),
        verbs: words("get patch update"),
    };
    let status =
        version.subresources.status.iter().map(|_| subresource("status", &spec.group, &version.name, &names.kind));
    let scale = version.subresources.scale.iter().map(|_| subresource("scale", "autoscaling", "v1", "Scale"));
    ResourceInfo {
        plural: spec.names.plural.clone(),
        singular: names.singular.text().to_owned(),
        kind: names.kind.clone(),
        namespaced: spec.scope == "Namespaced",
        verbs: words("delete deletecollection get list patch create update watch"),
        short_names: names.short_names.items().to_vec(),
        categories: names.categories.items().to_vec(),
        storage_version_hash: BASE64_STANDARD.encode(&Digest::of([stored_as, "/", &names.kind]).as_ref()[..8]),
        subresources: status.chain(scale).collect(),
    }
}

fn deprecation(spec: &Spec, version: &VersionSpec) -> String {
    version.deprecation_warning.clone().unwrap_or_else(|| {
        let named = |version: &str| format!("{}/{version} {}", spec.group, spec.names.kind);
        let current = spec.versions().iter().filter(|other| other.served && !other.deprecated);
        let best = current.map(|other| preference(&other.name)).min().filter(|best| *best < preference(&version.name));
        let advice = best.map(|(_, name)| format!("; use {}", named(name)));
        format!("{} is deprecated{}", named(&version.name), advice.unwrap_or_default())
    })
}
