//! OwnerReferencesPermissionEnforcement: changing an object's owners takes the right to delete it, and blocking an
//! owner's deletion the right to update that owner's finalizers.

use serde::Deserialize;
use serde_json::Value;

use crate::auth::rbac::{self, Access};
use crate::cluster::{Attributes, Catalog};
use crate::status::Result;
use crate::store::Owner;
use crate::unstructured;

fn owners(object: Option<&Value>) -> Result<Vec<Owner>> {
    let owners = object.and_then(|object| unstructured::get(object, "metadata.ownerReferences"));
    Ok(owners.map(Vec::deserialize).transpose()?.unwrap_or_default())
}

pub fn check(catalog: &Catalog, attributes: &Attributes, object: &Value) -> Result<()> {
    let (new, old) = (owners(Some(object))?, owners(attributes.old)?);
    if new == old || (attributes.key.resource(), attributes.subresource) == ("pods", "status") {
        return Ok(());
    }
    let Attributes { group, resource, subresource, key, .. } = *attributes;
    let may = |access: Access| rbac::allows(attributes.store, attributes.user, &access);
    let refuse = |why: &str| Err(attributes.forbidden(Some(object), why));
    let own = Access {
        verb: "delete",
        group,
        resource,
        subresource,
        namespace: key.namespace(),
        name: key.name(),
        path: None,
    };
    if attributes.old.is_some() && !may(own) {
        return refuse("cannot set an ownerRef on a resource you can't delete: , <nil>");
    }
    let finalizers = Access { verb: "update", subresource: "finalizers", ..own };
    if may(Access { group: "*", resource: "*", namespace: "", name: "", ..finalizers }) {
        return Ok(());
    }
    let was_blocking = |owner: &Owner| old.iter().any(|old| old.uid == owner.uid && old.block_owner_deletion);
    for Owner { api_version, kind, name, .. } in new.iter().filter(|own| own.block_owner_deletion && !was_blocking(own))
    {
        let Some(owner) = catalog.of_kind(api_version, kind) else {
            return refuse(&format!(
                "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion {api_version} Kind {kind}"
            ));
        };
        let namespace = if owner.info.namespaced { key.namespace() } else { "" };
        if !may(Access { group: &owner.group, resource: &owner.info.plural, namespace, name, ..finalizers }) {
            return refuse(
                "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on: , <nil>",
            );
        }
    }
    Ok(())
}
