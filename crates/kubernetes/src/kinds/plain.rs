//! The strategy of a kind that has no rules or columns of its own.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{Column, Kind, Policy, Write, table};
use crate::schema::field::Report;

pub struct Plain;

#[derive(serde::Deserialize)]
pub struct AnyObject {
    #[serde(default)]
    metadata: ObjectMeta,
}

impl Kind for Plain {
    type View = AnyObject;

    const POLICY: Policy = Policy::DEFAULT;
    const COLUMNS: &'static [Column] = &[table::NAME, table::CREATED_AT];

    fn validate(_: &AnyObject, _: Option<&AnyObject>, _: &Write, _: &mut Report) {}

    fn cells(object: &AnyObject, _: Timestamp) -> Vec<Value> {
        table::cells![table::name(&object.metadata), table::created_at(&object.metadata)]
    }
}
