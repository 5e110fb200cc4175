//! Adds aggregated APIs to `/openapi/v2`.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::cluster::Cluster;
use crate::cluster::api_services::AggregatedApis;
use crate::cluster::api_services::cache::{DiscoveryCache, MergedV2, discovered};
use crate::cluster::blocking_pool::BlockingPool;
use crate::cluster::catalog::openapi::V2;
use crate::protocol::prebuilt::Prebuilt;

/// `None` if no aggregated API of the tenant's has published a document.
pub(in crate::api) async fn extend_v2(cluster: &Cluster, local: &V2) -> Option<Arc<V2>> {
    let api_services = AggregatedApis::of(cluster);
    let published =
        api_services.0.iter().filter_map(|own| Some((own.path(), discovered(cluster, own)?.v2.document.clone()?)));
    let published: Vec<_> = published.collect();
    if published.is_empty() {
        return None;
    }
    let sources = published.iter().map(|(path, document)| format!("{path} {}", document.hash));
    let (sources, cache) = (Vec::from_iter(sources.chain([local.json.hash.clone()])), DiscoveryCache::of(cluster));
    let known = || cache.lock().v2.as_ref().filter(|own| own.sources == sources).map(|own| own.document.clone());
    let build = || {
        let mut whole = local.json.parsed()?;
        published.iter().for_each(|(path, document)| add(&mut whole, path, document));
        let document = Arc::new(V2::of(&whole));
        cache.lock().v2 = Some(MergedV2 { sources: sources.clone(), document: document.clone() });
        Some(document)
    };
    match known() {
        None => BlockingPool::Work.run(cluster, || known().or_else(build)).await,
        document => document,
    }
}

/// Merges one API's document. It may add only its own paths, and cannot redefine a type.
fn add(whole: &mut Value, own_path: &str, document: &Prebuilt) {
    let (Value::Object(whole), Some(Value::Object(mut document))) = (whole, document.parsed()) else { return };
    let prefix = format!("/{own_path}/");
    for section in ["paths", "definitions", "parameters"] {
        let Some(Value::Object(entries)) = document.remove(section) else { continue };
        let Value::Object(known) = whole.entry(section).or_insert_with(|| Map::new().into()) else { continue };
        for (name, entry) in entries.into_iter().filter(|(name, _)| section != "paths" || name.starts_with(&prefix)) {
            known.entry(name).or_insert(entry);
        }
    }
}
