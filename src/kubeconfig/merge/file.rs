//! One file of the user's kubeconfig, while it is being changed.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempPath};

use super::{LISTS, splice};
use crate::schema::decode;
use crate::unstructured;

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINKS: usize = 40;

pub struct File {
    /// The path as the user gave it.
    named: PathBuf,
    /// The path with symbolic links resolved, so that saving does not replace a link.
    pub path: PathBuf,
    original: Vec<u8>,
    before: Value,
    value: Value,
    /// The original text with the same changes made line by line. It is absent if the layout does not allow that.
    text: Option<String>,
}

impl File {
    pub fn at(named: &Path) -> anyhow::Result<Self> {
        let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
        let last = std::iter::successors(Some(std::path::absolute(named)?), follow).take(MAX_LINKS).last();
        let path = last.context("it has no path")?;
        let path = path.canonicalize().unwrap_or(path);
        ensure!(path.is_file() || !path.exists(), "the kubeconfig {} is not a file", path.display());
        Ok(Self {
            named: named.to_owned(),
            path,
            original: Vec::new(),
            before: Value::Null,
            value: Value::Null,
            text: None,
        })
    }

    /// The lock that kubectl takes before it writes.
    pub fn lock(&self) -> anyhow::Result<TempPath> {
        let unusable = || format!("cannot write {}", self.path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder()).with_context(unusable)?;
        let (lock, start) = (std::path::absolute(self.named.with_added_extension("lock"))?, Instant::now());
        loop {
            match fs::File::create_new(&lock) {
                Ok(_) => return Ok(TempPath::try_from_path(lock)?),
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error).with_context(unusable),
                Err(_) if start.elapsed() < LOCK_TIMEOUT => std::thread::sleep(Duration::from_millis(20)),
                Err(_) => bail!("another program is changing your kubeconfig; if none is, remove {}", lock.display()),
            }
        }
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    pub fn read(&mut self) -> anyhow::Result<()> {
        self.original = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        let parsed =
            parse(&self.original).with_context(|| format!("nothing was changed; mend {}", self.path.display()))?;
        self.text = String::from_utf8(self.original.clone()).ok().map(|text| match parsed {
            Some(_) => text,
            None => splice::set(&splice::set(&text, "apiVersion", "v1"), "kind", "Config"),
        });
        self.value = parsed.unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}));
        self.before = self.value.clone();
        Ok(())
    }

    fn position(&self, list: &str, name: &str) -> Option<usize> {
        self.value[list].as_array()?.iter().position(|entry| entry["name"] == name)
    }

    pub fn entry(&self, list: &str, name: &str) -> Option<&Value> {
        Some(&self.value[list][self.position(list, name)?])
    }

    pub fn put(&mut self, list: &str, name: &str, entry: Value) {
        let at = self.position(list, name);
        if self.entry(list, name) == Some(&entry) {
            return;
        }
        self.text = self.text.take().and_then(|text| splice::put(&text, list, at, &entry));
        match at {
            Some(at) => self.value[list][at] = entry,
            None => unstructured::push(&mut self.value, list, entry),
        }
    }

    pub fn current_context(&self) -> &str {
        unstructured::text(&self.value, "current-context")
    }

    pub fn set_current_context(&mut self, name: &str) {
        self.text = self.text.take().map(|text| splice::set(&text, "current-context", name));
        self.value["current-context"] = name.into();
    }

    pub fn is_changed(&self) -> bool {
        self.value != self.before
    }

    /// Replaces the file in one step. If its layout could not be kept, gives the path of a copy of the original.
    pub fn save(&self) -> io::Result<Option<PathBuf>> {
        let is_faithful = |text: &&String| parse(text.as_bytes()).is_ok_and(|read| read.as_ref() == Some(&self.value));
        let (text, backup) = match self.text.as_ref().filter(is_faithful) {
            Some(text) => (text.clone(), None),
            None => (decode::to_yaml(&self.value), Some(self.draft(&self.original)?.keep()?.1)),
        };
        self.draft(text.as_bytes())?.persist(&self.path)?;
        fs::File::open(self.folder())?.sync_all()?;
        Ok(backup)
    }

    /// Writes a temporary file beside this one, which only its owner can read.
    fn draft(&self, contents: &[u8]) -> io::Result<NamedTempFile> {
        let mut prefix = self.path.file_name().unwrap_or_default().to_owned();
        prefix.push(".");
        let mut draft = tempfile::Builder::new().prefix(&prefix).suffix(".bak").tempfile_in(self.folder())?;
        // Under sudo, the file must keep its original owner.
        if let Ok(original) = fs::metadata(&self.path)
            && original.uid() != draft.as_file().metadata()?.uid()
        {
            std::os::unix::fs::fchown(draft.as_file(), Some(original.uid()), Some(original.gid()))?;
        }
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }
}

/// Parses a kubeconfig. Returns `None` for a file that has only comments.
fn parse(bytes: &[u8]) -> anyhow::Result<Option<Value>> {
    let mut documents = decode::yaml_stream(bytes)?;
    ensure!(documents.len() <= 1, "it holds several YAML documents, and kubectl reads only the first");
    let Some(document) = documents.pop() else { return Ok(None) };
    ensure!(document.duplicates.is_empty(), "{}", document.duplicates.join(", "));
    let value = document.value;
    let is_list =
        |list: &Value| list.is_null() || list.as_array().is_some_and(|entries| entries.iter().all(Value::is_object));
    let is_config = value.is_object() && (value["kind"].is_null() || value["kind"] == "Config");
    ensure!(is_config && LISTS.iter().all(|(list, ..)| is_list(&value[list])), "it is not a kubeconfig");
    Ok(Some(value))
}
