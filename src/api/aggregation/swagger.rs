//! Adds aggregated APIs to `/openapi/v2`.

use std::collections::HashSet;
use std::io::BufReader;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::cluster::api_services::AggregatedApis;
use crate::cluster::api_services::cache::{DiscoveryCache, MergedV2, PublishedDocument, discovered};
use crate::cluster::blocking_pool::BlockingPool;
use crate::cluster::catalog::openapi::{Documents, Skeleton};
use crate::cluster::interner::Digest;
use crate::protocol::spliced::Sections;
use crate::schema::openapi::{Members, custom_name};
use crate::status::Result;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Swagger {
    definitions: Option<Map<String, Value>>,
    paths: Option<Map<String, Value>>,
    parameters: Option<Map<String, Value>>,
}

/// What all of a tenant's aggregated APIs add to its `local` parts. `None` if none has published a document.
pub(in crate::api) async fn v2_part(
    Documents { cluster, catalog }: Documents<'_>,
    skeleton: &Skeleton,
    local: &[Arc<Sections>],
) -> Result<Option<Arc<Sections>>> {
    let api_services = AggregatedApis::of(cluster);
    let published =
        api_services.0.iter().filter_map(|own| Some((own.path(), discovered(cluster, own)?.v2.document.clone()?)));
    let published: Vec<_> = published.collect();
    if published.is_empty() {
        return Ok(None);
    }
    let sources = published.iter().map(|(path, document)| format!("{path} {}", document.content.hash()));
    let sources = Digest::of(sources.chain([skeleton.splice(local).hash()]));
    let cell = {
        let mut cache = DiscoveryCache::of(cluster).lock();
        let merged = cache.v2.entry(skeleton.form()).or_default();
        if merged.sources != sources {
            *merged = MergedV2 { sources, part: Arc::default() };
        }
        merged.part.clone()
    };
    let build = || {
        let mut members = Members::default();
        for (path, document) in &published {
            let is_local = catalog.versions().any(|own| path.strip_prefix("apis/") == Some(&own[0].api_version));
            add(&mut members, (!is_local).then_some(path), document);
        }
        let defined = catalog.resources().iter().filter(|own| own.defined.is_some());
        let names = defined
            .flat_map(|own| [&own.info.kind, &own.list_kind].map(|kind| custom_name(&own.group, &own.version, kind)));
        let names: HashSet<_> = names.collect();
        members.definitions.retain(|name, _| !names.contains(name));
        skeleton.encode(members)
    };
    let peak = published.iter().map(|(_, document)| document.tree_bytes).sum();
    let build = || cell.get_or_build(&cluster.account.memory, build);
    BlockingPool::Work.build(cluster, || cell.get(), peak, build).await.map(Some)
}

/// Merges one API's document. It may add only paths under `own_path`, and cannot redefine a type.
fn add(whole: &mut Members, own_path: Option<&String>, document: &PublishedDocument) {
    let swagger: Swagger = serde_json::from_reader(BufReader::new(document.content.reader())).unwrap_or_default();
    let (mut paths, prefix) = (swagger.paths.unwrap_or_default(), own_path.map(|path| format!("/{path}/")));
    paths.retain(|path, _| prefix.as_ref().is_some_and(|prefix| path.starts_with(prefix)));
    for (known, entries) in [
        (&mut whole.definitions, swagger.definitions),
        (&mut whole.paths, Some(paths)),
        (&mut whole.parameters, swagger.parameters),
    ] {
        for (name, entry) in entries.into_iter().flatten() {
            known.entry(name).or_insert(entry);
        }
    }
}
