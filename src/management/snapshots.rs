//! Serves the download and the upload of snapshots.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::restore::{RestoreOptions, Restorer};
use super::staging::{STAGING_INTENTS, Staging};
use crate::cluster::Authorized;
use crate::memory::{MemoryCharge, Need};
use crate::protocol::body;
use crate::protocol::reply::{self, BoxError, Response};
use crate::status::{Result, Status, Subject};
use crate::store::{Key, Object, Store};
use crate::tenant::snapshot::{Head, Reader, Section, SectionOwner, SnapshotWriter};
use crate::tenant::{GROUP, InstallationStore, RECORDS, TENANTS, TenantRecord};

const CHUNK_BYTES: usize = 64 << 10;
/// An upload is held as objects, and then also as the records that the log is given.
const MEMORY_PER_BYTE: u64 = 3;
/// An upload whose next piece takes longer is dropped.
const PIECE_TIME: Duration = Duration::from_secs(120);

pub struct Snapshots {
    staging: Arc<Staging>,
    restorer: Restorer,
    installation: InstallationStore,
    /// The uploads in progress. A snapshot comes in several requests, as Lodger and proxies limit the size of a
    /// request.
    uploads: DashMap<Uuid, Upload>,
}

struct Upload {
    reader: Reader,
    bytes: i64,
    expires: Instant,
    memory: Vec<MemoryCharge>,
}

/// A snapshot that is written as the client reads it. Only one tenant's dump is in memory at a time.
struct Download {
    staging: Arc<Staging>,
    writer: SnapshotWriter,
    owners: std::vec::IntoIter<SectionOwner>,
    entries: std::collections::btree_map::IntoIter<Key, Option<Arc<Object>>>,
    is_of_one: bool,
}

impl Download {
    fn begin(&mut self, Section { owner, dump }: Section) -> Result<()> {
        self.writer.begin(&owner, &dump)?;
        self.entries = dump.entries.into_iter();
        Ok(())
    }

    /// Returns the next chunk, and the download itself unless that chunk is the last.
    async fn next(mut self) -> Result<(Bytes, Option<Self>)> {
        loop {
            if let Some(chunk) = self.writer.take(CHUNK_BYTES) {
                return Ok((chunk, Some(self)));
            } else if let Some((key, object)) = self.entries.next() {
                self.writer.entry(&key, object.as_deref())?;
                continue;
            }
            let Some(SectionOwner::Tenant { object, record }) = self.owners.next() else {
                return Ok((self.writer.end()?, None));
            };
            match self.staging.dump_of(&record).await? {
                Some(dump) => self.begin(Section { owner: SectionOwner::Tenant { object, record }, dump })?,
                None if self.is_of_one => return Err(Status::unavailable("the tenant has been deleted")),
                None => {}
            }
        }
    }
}

fn owner_of(store: &Store, tenant: &Object) -> Result<Option<SectionOwner>> {
    let record = TenantRecord::of(store, tenant)?.filter(|_| !tenant.meta().is_deleting());
    record.map(|record| Ok(SectionOwner::Tenant { object: tenant.view()?, record })).transpose()
}

impl Snapshots {
    pub fn new(staging: Arc<Staging>, restorer: Restorer, installation: InstallationStore) -> Self {
        Self { staging, restorer, installation, uploads: DashMap::new() }
    }

    pub fn download(&self, request: &Authorized) -> Result<Response> {
        let (store, name) = (&request.cluster.store, request.info.query.all("tenant").next());
        let tenants = name
            .map_or_else(|| store.list(TENANTS, ""), |name| Vec::from_iter(store.get(&Key::new(TENANTS, "", name))));
        let owners =
            tenants.iter().filter_map(|tenant| owner_of(store, tenant).transpose()).collect::<Result<Vec<_>>>()?;
        if let Some(name) = name.filter(|_| owners.is_empty()) {
            return Err(Status::not_found(Subject { group: GROUP, kind: "tenants", name }));
        }
        let (is_of_one, installation) = (name.is_some(), self.installation.current());
        let writer = SnapshotWriter::new(&Head::new(owners.len() + usize::from(!is_of_one)))?;
        let mut download = Download {
            staging: self.staging.clone(),
            writer,
            owners: owners.into_iter(),
            entries: Default::default(),
            is_of_one,
        };
        if !is_of_one {
            let mut dump = store.dump();
            dump.remove(|object| [TENANTS, RECORDS, STAGING_INTENTS].contains(&object.key().resource()));
            download.begin(Section { owner: SectionOwner::Installation((*installation).clone()), dump })?;
        }
        let chunks = futures::stream::try_unfold(Some(download), async |download| match download {
            Some(download) => download.next().await.map(Some),
            None => Ok(None),
        });
        let chunks = chunks.inspect_err(|status| tracing::warn!("a snapshot failed: {status}")).map_err(BoxError::from);
        let body = reply::streamed(chunks.take_until(request.guard.clone().ended()));
        Ok(reply::with_body(StatusCode::OK, "application/jsonl", body))
    }

    pub async fn upload(self: Arc<Self>, request: Authorized) -> Result<Response> {
        let query = &request.info.query;
        let id = query.text("upload").parse().map_err(|_| Status::bad_request("upload must be a UUID"))?;
        let (offset, (_, piece)) = (query.integer("offset")?.unwrap_or(0), body::read(request.http).await?);
        let mut upload = match self.uploads.remove(&id) {
            _ if offset == 0 => {
                Upload { reader: Reader::default(), bytes: 0, expires: Instant::now(), memory: Vec::new() }
            }
            Some((_, upload)) if upload.bytes == offset => upload,
            _ => return Err(Status::unavailable("the server lacks the upload's earlier pieces; restore again")),
        };
        let memory = request.cluster.account.reserve_memory(Need::Work, MEMORY_PER_BYTE * piece.len() as u64).await;
        upload
            .memory
            .push(memory.map_err(|cause| Status::unavailable(format_args!("the snapshot is too large: {cause}")))?);
        upload.reader.feed(&piece).map_err(Status::bad_request)?;
        if query.flag("more") {
            (upload.bytes, upload.expires) = (offset + piece.len() as i64, Instant::now() + PIECE_TIME);
            self.uploads.insert(id, upload);
            let snapshots = Arc::downgrade(&self);
            tokio::spawn(async move {
                tokio::time::sleep(PIECE_TIME).await;
                snapshots
                    .upgrade()
                    .map(|snapshots| snapshots.uploads.remove_if(&id, |_, upload| upload.expires <= Instant::now()))
            });
            return Ok(reply::ok(reply::JSON, "{}"));
        }
        let snapshot = upload.reader.finish().map_err(Status::bad_request)?;
        let options = RestoreOptions {
            replace: query.flag("replace"),
            take_over: query.flag("takeOver"),
            dry_run: query.option("dryRun").is_some(),
        };
        // Spawned, so that a client that disconnects never leaves a tenant out of service.
        let restoring = tokio::spawn(async move {
            let (mut warnings, _memory) = (Vec::new(), upload.memory);
            for section in snapshot.sections {
                warnings.extend(self.restorer.restore(section, options).await?);
            }
            Ok::<_, Status>(warnings)
        });
        let warnings = restoring.await.map_err(Status::internal)??;
        Ok(reply::ok(reply::JSON, json!({"warnings": warnings}).to_string()))
    }
}
