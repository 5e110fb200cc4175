//! Finds the ConfigMaps and Secrets that an object's host object names, and the objects that name one.

use std::sync::Arc;

use serde_json::Value;

use crate::host::kind::{Api, Kind};
use crate::host::record::{SYNC_RECORDS, Source, keys};
use crate::host::settings::Imports;
use crate::host::translate;
use crate::store::{Key, Object, Store};

/// Memoized on each revision of an object.
pub struct Dependencies(pub Vec<Source>);

pub fn of_value(imports: &Imports, resource: &str, object: &Value) -> Vec<Source> {
    match (imports.find(resource), Kind::of(resource)) {
        (Some(declaration), _) => declaration.dependencies(object),
        (None, Some(kind)) => translate::dependencies(kind, object),
        (None, None) => Vec::new(),
    }
}

pub fn of(imports: &Imports, object: &Object) -> Arc<Dependencies> {
    object.memo(|object| Dependencies(of_value(imports, object.key().resource(), &object.view().unwrap_or_default())))
}

/// Whether a pod or an Ingress on the host refers to this ConfigMap or Secret.
pub fn has_users(imports: &Imports, store: &Store, source: &Source) -> bool {
    let mut users =
        [Api::PODS, Api::INGRESSES].into_iter().flat_map(|api| store.peek_all(api.storage, &source.namespace));
    // An Ingress of the tenant's own class needs nothing on the host.
    let is_on_host = |user: &Object| {
        user.key().resource() == Api::PODS.storage
            || store.peek(&Source::of(Kind::Ingress, user).record_key()).is_some()
    };
    users.any(|user| of(imports, &user).0.contains(source) && is_on_host(&user))
}

/// The imported objects that have records and refer to this Secret or ConfigMap.
pub fn imports_naming(imports: &Imports, store: &Store, source: &Source) -> Vec<Arc<Object>> {
    let mut objects: Vec<_> =
        recorded_imports(store, &source.namespace).iter().filter_map(|key| store.get(key)).collect();
    objects.retain(|object| of(imports, object).0.contains(source));
    objects
}

/// Whether the host's operator may still read or generate this Secret or ConfigMap. A host object whose tenant object
/// is gone may refer to anything.
pub fn is_used_by_import(imports: &Imports, store: &Store, source: &Source) -> bool {
    let is_unknown = |key: &Key| store.peek(key).is_none() || imports.find(key.resource()).is_none();
    recorded_imports(store, &source.namespace).iter().any(is_unknown)
        || !imports_naming(imports, store, source).is_empty()
}

/// The keys of the imported objects in a namespace that have a record.
fn recorded_imports(store: &Store, namespace: &str) -> Vec<Key> {
    store.peek_all(SYNC_RECORDS, namespace).iter().filter_map(|record| keys::imported_object(record.key())).collect()
}
