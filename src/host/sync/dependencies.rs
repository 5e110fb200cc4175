//! Finds the ConfigMaps and Secrets that an object's host object names, and the objects that name one.

use std::sync::Arc;

use serde_json::Value;

use crate::host::kind::{Api, Kind};
use crate::host::record::index::Records;
use crate::host::record::{Source, keys};
use crate::host::settings::Imports;
use crate::host::translate;
use crate::store::{Index, Key, Object, Store, Term};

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

/// Indexes pods and Ingresses by the records of what they refer to.
struct ByDependency;

impl Index for ByDependency {
    fn terms(user: &Object) -> Vec<Term> {
        let Some(kind) = Kind::of(user.key().resource()) else { return Vec::new() };
        let named = user.memo(|user| Dependencies(translate::dependencies(kind, &user.view().unwrap_or_default())));
        named.0.iter().map(|source| Term::of(source.record_key())).collect()
    }
}

/// Whether a pod or an Ingress on the host refers to this ConfigMap or Secret.
pub fn has_users(store: &Store, source: &Source) -> bool {
    let (term, users) = (Term::of(source.record_key()), |api: Api| store.index::<ByDependency>(api.storage));
    // An Ingress of the tenant's own class needs nothing on the host.
    let is_on_host = |ingress: &Arc<Object>| store.peek(&Source::of(Kind::Ingress, ingress).record_key()).is_some();
    users(Api::PODS).contains(term) || users(Api::INGRESSES).get(&[term]).iter().any(is_on_host)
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
    Records::Imported(namespace).list(store).iter().filter_map(|record| keys::imported_object(record.key())).collect()
}
