//! One version of one resource, and all that the shared machinery needs to know about it.

mod conversion_webhook;
mod convert;
mod crd;
pub mod normalize;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

pub use self::crd::{CrdInfo, CrdVersions};
use crate::kinds::{self, Strategy};
use crate::protocol::request::{Target, Verb};
use crate::schema::catalog::{ResourceInfo, SubresourceInfo};
use crate::schema::decode::normalize;
use crate::schema::types::Schema;
use crate::status::{Result, Subject};
use crate::store::{Key, Object};

/// A second API over objects that are stored as another's. Its strategy is given the stored form.
#[derive(Clone, Copy)]
struct Conversion {
    to_stored: fn(Value) -> Value,
    from_stored: fn(Value) -> Value,
}

/// The strategy of a built-in kind, or of one version of a definition.
pub enum AnyStrategy {
    Fixed(&'static dyn Strategy),
    Crd(Arc<kinds::custom::Version>),
}

impl Deref for AnyStrategy {
    type Target = dyn Strategy;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Fixed(strategy) => *strategy,
            Self::Crd(version) => &**version,
        }
    }
}

pub struct Resource {
    pub group: String,
    pub version: String,
    pub api_version: String,
    pub info: ResourceInfo,
    pub list_kind: String,
    /// Its name in the store.
    pub storage: String,
    pub schema: Schema,
    /// The OpenAPI schema of a resource that is not one of Kubernetes' own.
    pub custom_schema: Option<Arc<Value>>,
    /// Present if it comes from a CustomResourceDefinition.
    pub defined: Option<CrdInfo>,
    pub strategy: AnyStrategy,
    conversion: Option<Conversion>,
    empty_status: OnceLock<Option<Value>>,
}

impl Resource {
    pub(crate) fn builtin(group: &str, version: &str, info: &ResourceInfo) -> Option<Self> {
        let strategy = kinds::strategy(group, version, &info.kind).unwrap_or(kinds::PLAIN);
        let mut resource =
            Self::new(group, version, info.clone(), Schema::builtin(group, version, &info.kind)?, strategy);
        match (group, version) {
            ("events.k8s.io", _) => {
                resource.storage = "events".to_owned();
                resource.conversion =
                    Some(Conversion { to_stored: kinds::event::to_core, from_stored: kinds::event::from_core });
            }
            ("autoscaling", "v1") => {
                resource.conversion = Some(Conversion {
                    to_stored: kinds::autoscaler::v1_to_v2,
                    from_stored: kinds::autoscaler::v2_to_v1,
                });
            }
            _ => {}
        }
        Some(resource)
    }

    pub fn custom(
        group: &str,
        version: &str,
        info: ResourceInfo,
        schema: Value,
        strategy: &'static dyn Strategy,
    ) -> Self {
        let resource = Self::new(group, version, info, Schema::custom(&schema), strategy);
        Self { custom_schema: Some(Arc::new(schema)), ..resource }
    }

    pub(crate) fn defined(group: &str, version: &str, info: ResourceInfo, list_kind: &str, defined: CrdInfo) -> Self {
        let resource = Self::new(group, version, info, defined.version.schema.clone(), kinds::PLAIN);
        Self {
            list_kind: list_kind.to_owned(),
            custom_schema: Some(defined.version.open_api.clone()),
            strategy: AnyStrategy::Crd(defined.version.clone()),
            defined: Some(defined),
            ..resource
        }
    }

    fn new(group: &str, version: &str, info: ResourceInfo, schema: Schema, strategy: &'static dyn Strategy) -> Self {
        let (api_version, storage) = match group {
            "" => (version.to_owned(), info.plural.clone()),
            _ => (format!("{group}/{version}"), format!("{}.{group}", info.plural)),
        };
        Self {
            group: group.to_owned(),
            version: version.to_owned(),
            api_version,
            list_kind: format!("{}List", info.kind),
            info,
            storage,
            schema,
            custom_schema: None,
            defined: None,
            strategy: AnyStrategy::Fixed(strategy),
            conversion: None,
            empty_status: OnceLock::new(),
        }
    }

    /// What a subresource of another kind, such as `Scale` or `Eviction`, takes and gives.
    pub(crate) fn payload_of(&self, subresource: &str) -> Option<Self> {
        let SubresourceInfo { group, version, kind, .. } = self.subresource(subresource)?;
        let info = ResourceInfo { kind: kind.clone(), subresources: Vec::new(), ..self.info.clone() };
        let strategy = kinds::strategy(group, version, kind).unwrap_or(kinds::PLAIN);
        Some(Self::new(group, version, info, Schema::builtin(group, version, kind)?, strategy))
    }

    pub fn key(&self, namespace: &str, name: &str) -> Key {
        Key::new(&self.storage, namespace, name)
    }

    pub fn subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        Subject { group: &self.group, kind: &self.info.plural, name }
    }

    /// The warning that every request for this resource draws.
    pub fn deprecation(&self) -> Option<&str> {
        match self.storage.as_str() {
            "componentstatuses" => Some("v1 ComponentStatus is deprecated in v1.19+"),
            "endpoints" => Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
            _ => self.defined.as_ref()?.deprecation.as_deref(),
        }
    }

    /// False for reviews and the like, which are answered and forgotten.
    pub fn is_stored(&self) -> bool {
        self.info.verbs.iter().any(|verb| verb == "watch")
    }

    pub fn subresource(&self, name: &str) -> Option<&SubresourceInfo> {
        self.info.subresources.iter().find(|subresource| subresource.name == name)
    }

    pub(crate) fn supports(&self, target: &Target, verb: Verb) -> bool {
        if target.subresource == "proxy" {
            return true;
        }
        let verbs = self.subresource(&target.subresource).map_or(&self.info.verbs, |subresource| &subresource.verbs);
        let path_fits = match verb {
            Verb::List | Verb::Watch => true,
            _ if self.info.namespaced && target.namespace.is_empty() => false,
            Verb::Create => target.name.is_empty() == target.subresource.is_empty(),
            Verb::Update | Verb::Patch => !target.name.is_empty(),
            _ => true,
        };
        path_fits && verbs.iter().any(|own| own == verb.as_str())
    }

    /// False for a second API over a built-in kind. (Custom objects change their version in [`Self::load`].)
    pub fn is_stored_form(&self) -> bool {
        self.conversion.is_none()
    }

    pub fn to_stored(&self, object: Value) -> Value {
        self.conversion.map_or(std::convert::identity as fn(_) -> _, |conversion| conversion.to_stored)(object)
    }

    pub fn to_served(&self, object: Value) -> Value {
        self.conversion.map_or(std::convert::identity as fn(_) -> _, |conversion| conversion.from_stored)(object)
    }

    pub fn served(&self, object: &Object) -> Result<Value> {
        Ok(self.to_served(object.view()?))
    }

    /// The `status` of a stored object on which nothing has reported yet.
    pub(crate) fn empty_status(&self) -> Option<&Value> {
        let of_empty_object = || {
            let mut object = json!({"apiVersion": self.api_version, "kind": self.info.kind});
            normalize(&self.schema, &mut object).ok()?;
            self.strategy.set_defaults(&mut object);
            self.to_stored(object).get("status").cloned()
        };
        self.empty_status.get_or_init(of_empty_object).as_ref()
    }
}
