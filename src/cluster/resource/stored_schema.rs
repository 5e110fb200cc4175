//! The schema of a CRD's version. It is kept as compressed JSON, and read into nodes when an object needs it.

use std::io;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::blocking_pool::{BlockingPool, run_blocking};
use crate::cluster::interner::{Digest, Interner};
use crate::kinds::custom::{CustomSchema, SchemaSource};
use crate::memory::{self, Cached, MemoryAccount};
use crate::status::Result;

static SCHEMAS: LazyLock<Interner<StoredSchema>> = LazyLock::new(Interner::default);

pub struct StoredSchema {
    frame: Box<[u8]>,
    length: usize,
    /// The estimated size of its JSON as a tree, which is more than its nodes take.
    pub tree_bytes: u64,
    parsed: Cached<CustomSchema>,
    /// The tenant that brought it, which pays if it is needed with no [`Self::prepare`] just before.
    account: Arc<MemoryAccount>,
}

impl StoredSchema {
    /// Versions, CRDs and tenants that have the same schema get the same value.
    pub fn shared(json: &str, account: &Arc<MemoryAccount>) -> io::Result<Arc<Self>> {
        let (json, digest) = (json.as_bytes(), Digest::of([json]));
        if let Some(known) = SCHEMAS.find(digest) {
            return Ok(known);
        }
        let (frame, tree_bytes) = (zstd::bulk::compress(json, 1)?.as_slice().into(), memory::parsed_size(json));
        let new = Self { frame, length: json.len(), tree_bytes, parsed: Cached::default(), account: account.clone() };
        Ok(SCHEMAS.keep(digest, new))
    }

    fn json(&self) -> String {
        let json = zstd::bulk::decompress(&self.frame, self.length).ok().and_then(|json| String::from_utf8(json).ok());
        json.expect("the frame was made from text here")
    }

    /// The whole schema, with its descriptions.
    pub fn tree(&self) -> Value {
        serde_json::from_str(&self.json()).unwrap_or_default()
    }

    /// Reads the schema if it is not in memory, within the tenant's shares and at its cost.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Arc<CustomSchema>> {
        let build = || self.parse(&cluster.account.memory);
        BlockingPool::Listings.build(cluster, || self.parsed.get(), self.tree_bytes, build).await
    }

    fn parse(&self, account: &Arc<MemoryAccount>) -> Arc<CustomSchema> {
        self.parsed.get_or_build_growing(
            account,
            || CustomSchema::parse(&self.json()),
            |own| own.program_bytes() as u64,
        )
    }
}

impl SchemaSource for StoredSchema {
    fn schema(&self) -> Arc<CustomSchema> {
        self.parsed.get().unwrap_or_else(|| run_blocking(|| self.parse(&self.account)))
    }
}
