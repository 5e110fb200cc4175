//! The CRDs of a realistic tenant: read from a folder, or made up in the likeness of two operators'.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodger_harness::Request;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

use crate::bench::Bench;
use crate::definitions;
use crate::driver::persist;
use crate::link::Link;

/// The fields of each made-up definition. Together they are about 570 KB of JSON, which gzip shrinks to a fifth.
const FIELDS: [usize; 16] = [600, 600, 520, 120, 110, 80, 80, 80, 70, 70, 60, 40, 40, 30, 30, 20];
const FIELDS_A_SECTION: usize = 10;
const WORDS: usize = 600;

pub struct Operators {
    /// As `spec.manifests` takes them.
    pub manifests: Vec<String>,
    /// The largest comes first.
    pub definitions: Vec<Value>,
}

impl Operators {
    pub fn load(bench: &Bench) -> Result<Self> {
        let manifests = bench.options.crds.as_deref().map_or_else(|| Ok(made_up()), read)?;
        let mut definitions = Vec::new();
        for manifest in &manifests {
            definitions.extend(serde_saphyr::from_multiple::<Value>(manifest)?);
        }
        let are_definitions = definitions.iter().all(|object| object["kind"] == "CustomResourceDefinition");
        ensure!(are_definitions && !definitions.is_empty(), "--crds must hold YAML files of CRDs, and nothing else");
        definitions.sort_by_cached_key(|definition| std::cmp::Reverse(definition.to_string().len()));
        Ok(Self { manifests, definitions })
    }

    pub fn creations(&self) -> impl Iterator<Item = Request> {
        self.definitions.iter().map(|definition| Request::new("POST", definitions::PATH).json(definition))
    }

    pub async fn install(&self, tenant: &Link) -> Result<()> {
        for request in self.creations() {
            tenant.drain(request).await?;
        }
        self.await_served(tenant).await
    }

    pub async fn await_served(&self, tenant: &Link) -> Result<()> {
        for (path, _) in self.definitions.iter().map(sample) {
            persist(Duration::from_secs(60), async || tenant.drain(Request::get(&path)).await).await?;
        }
        Ok(())
    }
}

/// Where a definition's objects are created, and an object with an empty `spec`.
pub fn sample(definition: &Value) -> (String, Value) {
    let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let stored = spec["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
    let version =
        format!("{}/{}", text(&spec["group"]), stored.map(|version| text(&version["name"])).unwrap_or_default());
    let scope = if spec["scope"] == "Namespaced" { "namespaces/default/" } else { "" };
    let object = json!({"apiVersion": version, "kind": spec["names"]["kind"], "metadata": {"name": "a"}, "spec": {}});
    (format!("/apis/{version}/{scope}{}", text(&spec["names"]["plural"])), object)
}

fn read(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut texts = Vec::new();
    for path in paths {
        if path.is_dir() {
            texts.extend(read(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            texts.push(std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
    Ok(texts)
}

fn made_up() -> Vec<String> {
    let mut random = StdRng::seed_from_u64(0);
    let mut word = |_| (0..random.random_range(3..9)).map(|_| random.random_range('a'..='z')).collect::<String>();
    let words: Vec<_> = (0..WORDS).map(&mut word).collect();
    let mut definition = |(number, fields): (usize, usize)| {
        // Real schemas embed the same types again and again, so a large one has few descriptions for its size.
        let mut sentence = |_| {
            let mut word = |_| words[(random.random::<f64>().powi(3) * WORDS as f64) as usize].as_str();
            (0..26).map(&mut word).collect::<Vec<_>>().join(" ")
        };
        let sentences: Vec<_> = (0..fields / 4 + 15).map(&mut sentence).collect();
        let mut section = |at: usize| {
            let mut field = |place: usize| {
                let description = &sentences[random.random_range(0..sentences.len())];
                let mut schema = json!({"type": "string", "description": description});
                if place == 0 && at < 4 {
                    schema["pattern"] = format!("^([0-9]+(ms|s|m|h)){{1,{}}}$", at + 1).into();
                }
                (format!("{}{place}", words[random.random_range(0..WORDS)]), schema)
            };
            let properties: Map<_, _> = (0..FIELDS_A_SECTION).map(&mut field).collect();
            (format!("section{at}"), json!({"type": "object", "properties": properties}))
        };
        let sections: Map<_, _> = (0..fields / FIELDS_A_SECTION).map(&mut section).collect();
        let (group, spec) = (format!("o{}.bench.test", number % 2), json!({"type": "object", "properties": sections}));
        format!("{:#}", definitions::definition(&group, &format!("Part{number}"), &["v1"], &spec))
    };
    FIELDS.into_iter().enumerate().map(&mut definition).collect()
}
