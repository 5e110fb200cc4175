//! Self-contained kubeconfigs, which Host objects must have: the server must not read a file or run a program because
//! an object in the management API says so.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::UTF_8;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::{first_line, load, resolve};
use crate::schema::decode;
use crate::unstructured;

/// The fields of a cluster or a user that name a file, and those that hold its content instead.
const FILES: [(&str, &str); 4] = [
    ("certificate-authority", "certificate-authority-data"),
    ("client-certificate", "client-certificate-data"),
    ("client-key", "client-key-data"),
    ("tokenFile", "token"),
];
const PROGRAMS: [&str; 2] = ["exec", "auth-provider"];

fn require_no_program(entry: &Value) -> anyhow::Result<()> {
    match PROGRAMS.iter().find(|field| !entry[field].is_null()) {
        Some(field) => bail!("it gets its credential by `{field}`; give it a token or a client certificate"),
        None => Ok(()),
    }
}

/// Reduces a kubeconfig file to its current context, and inlines the files that it refers to.
pub fn flatten(path: &Path) -> anyhow::Result<String> {
    let whole = serde_json::to_value(load(path)?)?;
    let named = |list: &str, name: &Value| {
        let entry = whole[format!("{list}s")].as_array().into_iter().flatten().find(|entry| entry["name"] == *name);
        entry.cloned().with_context(|| format!("it has no {list} {name}"))
    };
    let flat = || {
        ensure!(whole["current-context"].is_string(), "it has no current-context");
        let context = named("context", &whole["current-context"])?;
        let mut flat =
            json!({"apiVersion": "v1", "kind": "Config", "current-context": context["name"], "contexts": [context]});
        for part in ["cluster", "user"] {
            let mut entry = named(part, &context["context"][part])?;
            require_no_program(&entry[part])?;
            for (file, content) in FILES {
                let Some(Value::String(path)) = unstructured::remove(&mut entry[part], file) else { continue };
                let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read its {file} {path}"))?;
                let inline = if content == "token" { text.trim().to_owned() } else { BASE64_STANDARD.encode(text) };
                unstructured::set(&mut entry[part], content, inline);
            }
            flat[format!("{part}s")] = json!([entry]);
        }
        Ok(decode::to_yaml(&flat))
    };
    flat().with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

pub async fn parse_contained(text: &str) -> anyhow::Result<kube::Config> {
    let kubeconfig = Kubeconfig::from_yaml(&UTF_8.decode_with_bom_removal(text.as_bytes()).0).map_err(first_line)?;
    let whole = serde_json::to_value(&kubeconfig)?;
    for part in ["cluster", "user"] {
        for entry in whole[format!("{part}s")].as_array().into_iter().flatten() {
            require_no_program(&entry[part])?;
            if let Some((file, content)) = FILES.iter().find(|(file, _)| !entry[part][file].is_null()) {
                bail!("it names a file in `{file}`; put the content in `{content}`");
            }
        }
    }
    resolve(kubeconfig).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_user(user: Value) -> String {
        let config = json!({
            "current-context": "b",
            "contexts": [{"name": "b", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "other", "user": {"token": "unrelated"}}, {"name": "u", "user": user}],
        });
        config.to_string()
    }

    #[tokio::test]
    async fn files_are_taken_in_by_the_command_and_refused_by_the_server() {
        let folder = tempfile::tempdir().unwrap();
        let (file, text) = (folder.path().join("config"), with_user(json!({"tokenFile": "token"})));
        std::fs::write(&file, &text).unwrap();
        std::fs::write(folder.path().join("token"), "secret\r\n").unwrap();
        assert!(parse_contained(&text).await.unwrap_err().to_string().contains("names a file in `tokenFile`"));
        let flat = flatten(&file).unwrap();
        assert!(flat.contains("token: secret\n") && !flat.contains("unrelated"), "{flat}");
        assert_eq!(parse_contained(&flat).await.unwrap().cluster_url, "https://127.0.0.1:1/");

        let text = with_user(json!({"exec": {"command": "true"}}));
        std::fs::write(&file, &text).unwrap();
        for error in [flatten(&file).unwrap_err(), parse_contained(&text).await.unwrap_err()] {
            assert!(format!("{error:#}").contains("by `exec`"), "{error:#}");
        }
    }
}
