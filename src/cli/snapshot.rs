//! `lodger tenant snapshot` and `restore`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use clap::builder::NonEmptyStringValueParser;
use futures::StreamExt;
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use uuid::Uuid;

use super::input::read_input;
use super::management::{ApiResult, ManagementClient};
use super::wait::{await_gone, await_ready};
use crate::status::Optional;
use crate::tenant::snapshot::{Reader, Section, Snapshot};
use crate::unstructured;

/// The size of one upload request, which is below nginx's default limit on a request body.
const PIECE_BYTES: usize = 1_000_000;
const TENANTS_AT_ONCE: usize = 8;

/// Write a tenant, or the whole server, to a file while it runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lodger tenant snapshot acme -f acme.snapshot
  lodger tenant snapshot --all -f - | gzip > all.snapshot.gz")]
pub struct TakeSnapshot {
    #[arg(required_unless_present = "all", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Every tenant, with the server's own keys and accounts
    #[arg(long, conflicts_with = "name")]
    all: bool,
    /// Where to write it, or - for standard output. It holds Secrets and private keys
    #[arg(short, long)]
    file: PathBuf,
}

/// Bring back the tenants of a snapshot, with their UIDs and keys
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lodger tenant restore -f acme.snapshot
  lodger tenant restore acme -f all.snapshot --replace")]
pub struct Restore {
    /// Only this one of them
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The snapshot, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Overwrite the tenants that exist under these names; what they have and the snapshot lacks is lost
    #[arg(long)]
    replace: bool,
    /// Take the tenants' pods, claims and other objects from another installation that has them on the same host
    #[arg(long)]
    take_over: bool,
}

/// Creates a progress bar, which is drawn only on a terminal.
fn progress(length: u64) -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(length).with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}% {elapsed}")?))
}

impl TakeSnapshot {
    pub async fn run(self, api: &ManagementClient) -> anyhow::Result<()> {
        if self.file == Path::new("-") {
            ensure!(!std::io::stdout().is_terminal(), "a snapshot holds private keys; send it to a file or a pipe");
            return self.download(api, &mut std::io::stdout()).await.map(drop);
        }
        let unwritable = || format!("cannot write {}", self.file.display());
        let folder = self.file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // An earlier snapshot is replaced only once the new one is complete.
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let tenants = self.download(api, &mut file).await?;
        file.as_file().sync_all().with_context(unwritable)?;
        file.persist(&self.file).with_context(unwritable)?;
        std::fs::File::open(folder)?.sync_all().with_context(unwritable)?;
        let what =
            self.name.map_or_else(|| format!("the server (tenants: {tenants})"), |name| format!("tenant/{name}"));
        Ok(writeln!(std::io::stdout(), "{what} saved to {}", self.file.display())?)
    }

    async fn download(&self, api: &ManagementClient, out: &mut impl Write) -> anyhow::Result<usize> {
        let query = self.name.iter().map(|name| format!("?tenant={}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        let mut body = api.download(&format!("/installation/snapshot{}", query.collect::<String>())).await?;
        let (mut reader, bar) = (Reader::default(), progress(1000)?);
        while let Some(frame) = body.frame().await {
            let bytes = frame.context("the server broke off; see its log")?.into_data().unwrap_or_default();
            reader.feed(&bytes)?;
            reader.forget_entries();
            // The cause is turned into text, because `main` treats a broken pipe as success.
            out.write_all(&bytes).map_err(|error| anyhow::anyhow!("cannot write {}: {error}", self.file.display()))?;
            bar.set_position(reader.thousandths());
        }
        bar.finish_and_clear();
        out.flush()?;
        Ok(reader.finish()?.sections.iter().filter_map(Section::tenant).count())
    }
}

fn name_of(tenant: &Value) -> &str {
    unstructured::text(tenant, "metadata.name")
}

impl Restore {
    pub async fn run(self, api: &ManagementClient) -> anyhow::Result<()> {
        let snapshot = read_input(&self.file).and_then(|bytes| Snapshot::read(&bytes));
        let mut sections = snapshot.with_context(|| format!("cannot use {}", self.file.display()))?.sections;
        if let Some(name) = &self.name {
            sections.retain(|section| section.tenant().is_some_and(|tenant| name_of(tenant) == name));
            ensure!(!sections.is_empty(), "{} holds no tenant {name:?}", self.file.display());
        }
        if !self.replace {
            let mut taken = Vec::new();
            for tenant in sections.iter().filter_map(Section::tenant) {
                taken.extend(api.get(name_of(tenant)).await?.optional()?.map(|_| name_of(tenant)));
            }
            if !taken.is_empty() {
                bail!(
                    "nothing was restored, as these tenants exist: {}; add --replace to overwrite them",
                    taken.join(", ")
                );
            }
        }
        let bar = progress(sections.iter().map(weight).sum())?;
        let (tenants, own): (Vec<_>, Vec<_>) = sections.iter().partition(|section| section.tenant().is_some());
        let mut outcome = Ok(());
        // The server's own section comes first, as tenants may name its Hosts. A failed restore does not stop the
        // others, whose existing tenant of the same name may have been deleted already.
        for sections in [own, tenants] {
            let restores = futures::stream::iter(sections).map(|section| self.restore(api, section, &bar));
            for error in
                restores.buffer_unordered(TENANTS_AT_ONCE).filter_map(async |own| own.err()).collect::<Vec<_>>().await
            {
                if let Err(earlier) = std::mem::replace(&mut outcome, Err(error)) {
                    bar.suspend(|| eprintln!("error: {earlier:#}"));
                }
            }
        }
        bar.finish_and_clear();
        outcome
    }

    async fn restore(&self, api: &ManagementClient, section: &Section, bar: &ProgressBar) -> anyhow::Result<()> {
        let what = section
            .tenant()
            .map_or("the management API's objects".to_owned(), |tenant| format!("tenant/{}", name_of(tenant)));
        let failed = || format!("cannot restore {what}");
        if let Some(tenant) = section.tenant().filter(|_| self.replace) {
            let current = api.get(name_of(tenant)).await?.optional()?;
            let is_in_the_way = |current: &Value| {
                current["metadata"]["uid"] != tenant["metadata"]["uid"]
                    || current["metadata"]["deletionTimestamp"].is_string()
            };
            if let Some(namesake) = current.filter(is_in_the_way) {
                let bare = Section { owner: section.owner.clone(), dump: Default::default() }.to_snapshot()?;
                self.upload(api, bare, "&dryRun=All", || ()).await?.with_context(failed)?;
                api.delete(name_of(tenant)).await?.optional().with_context(failed)?;
                await_gone(api, &namesake).await?;
            }
        }
        let bytes = section.to_snapshot()?;
        let step = weight(section) / bytes.len().div_ceil(PIECE_BYTES) as u64;
        let mut answer = self.upload(api, bytes, "", || bar.inc(step)).await?.with_context(failed)?;
        if let Some(tenant) = section.tenant() {
            await_ready(api, name_of(tenant)).await?;
        }
        bar.suspend(|| {
            unstructured::each(&mut answer, "warnings")
                .for_each(|warning| eprintln!("warning: {what}: {}", warning.as_str().unwrap_or_default()));
            // Standard output may be closed, which is no reason to stop halfway.
            let _ = writeln!(std::io::stdout(), "{what} restored");
        });
        Ok(())
    }

    async fn upload(&self, api: &ManagementClient, bytes: Bytes, options: &str, on_piece: impl Fn()) -> ApiResult {
        let (upload, mut offset) = (Uuid::new_v4(), 0);
        loop {
            let end = bytes.len().min(offset + PIECE_BYTES);
            let (more, replace, take_over) = (end < bytes.len(), self.replace, self.take_over);
            let query =
                format!("upload={upload}&offset={offset}&more={more}&replace={replace}&takeOver={take_over}{options}");
            let answer = api.upload(&format!("/installation/restore?{query}"), bytes.slice(offset..end)).await?;
            on_piece();
            if !more || answer.is_err() {
                return Ok(answer);
            }
            offset = end;
        }
    }
}

/// The approximate size of a section in bytes.
fn weight(section: &Section) -> u64 {
    section.dump.objects().map(|object| object.json().len() as u64).sum::<u64>() + 4096
}
