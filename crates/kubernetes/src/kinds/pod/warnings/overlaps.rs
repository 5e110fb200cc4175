//! Warnings about overlapping ports and file paths.

use std::fmt::{self, Display};

use k8s_openapi::api::core::v1::{ContainerPort, DownwardAPIVolumeFile, KeyToPath, PodSpec, Volume, VolumeProjection};

use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::containers;
use crate::schema::field::{Path, Report};

/// Each item is compared with all before it, so a long list must not be searched to its end.
const MOST_COMPARED: usize = 128;

pub fn of_ports(spec: &PodSpec, path: &Path, report: &mut Report) {
    let mut ports: Vec<(Path, ContainerPort)> = Vec::new();
    for (path, container) in containers::at(spec, path) {
        let room = MOST_COMPARED - ports.len();
        ports.extend(container.ports.at(&path.child("ports")).take(room).map(|(path, port)| (path, port.clone())));
    }
    for (index, (path, port)) in ports.iter().enumerate() {
        if let (Some(ip), None) = (port.host_ip.given(), port.host_port) {
            let (name, number, protocol) = (port.name.text(), port.container_port, port.protocol.text());
            let shown = format!("{{Name:{name} HostPort:0 ContainerPort:{number} Protocol:{protocol} HostIP:{ip}}}");
            report.warn(format!("{path}: hostIP set without hostPort: {shown}"));
        }
        for (other_path, other) in &ports[..index] {
            if let Some(clash) = clash(port, other) {
                report.warn(format!("{path}: {clash} port definition with {other_path}"));
            }
        }
        if let Some(name) = port.name.given()
            && let Some((first, _)) = ports[..index].iter().find(|(_, other)| other.name.text() == name)
        {
            report.warn(format!(
                "{path}: duplicate port name {name:?} with {first}, services and probes that select ports by name will use {first}"
            ));
        }
    }
}

fn clash(a: &ContainerPort, b: &ContainerPort) -> Option<&'static str> {
    if (a.container_port, &a.protocol) != (b.container_port, &b.protocol) {
        None
    } else if (&a.host_ip, a.host_port) == (&b.host_ip, b.host_port) {
        Some("duplicate")
    } else if a.host_port.is_none() || b.host_port.is_none() {
        Some("overlapping")
    } else {
        (a.host_port == b.host_port && a.host_ip.is_none() != b.host_ip.is_none()).then_some("dangerously ambiguous")
    }
}

struct File<'a> {
    path: &'a str,
    /// Named only in a projected volume, where there are several.
    source: Option<&'a str>,
}

impl Display for File<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.path)?;
        self.source.map_or(Ok(()), |source| write!(f, " ({source})"))
    }
}

/// The name of a source of files, and their paths.
type Source<'a> = (String, Vec<&'a str>);

fn keys<'a>(kind: &str, name: &str, items: &'a Option<Vec<KeyToPath>>) -> Source<'a> {
    (format!("{kind} {name:?}"), items.items().iter().map(|item| item.path.as_str()).collect())
}

fn downward_api_files(items: &Option<Vec<DownwardAPIVolumeFile>>) -> Source<'_> {
    ("DownwardAPI".to_owned(), items.items().iter().map(|item| item.path.as_str()).collect())
}

fn projection(source: &VolumeProjection) -> Option<Source<'_>> {
    (source.config_map.as_ref().map(|it| keys("ConfigMap", &it.name, &it.items)))
        .or_else(|| source.secret.as_ref().map(|it| keys("Secret", &it.name, &it.items)))
        .or_else(|| source.downward_api.as_ref().map(|it| downward_api_files(&it.items)))
        .or_else(|| source.service_account_token.as_ref().map(|it| ("ServiceAccountToken".to_owned(), vec![&*it.path])))
}

pub fn of_files(volume: &Volume, report: &mut Report) {
    let plain = (volume.config_map.as_ref().map(|it| keys("ConfigMap", &it.name, &it.items)))
        .or_else(|| volume.secret.as_ref().map(|it| keys("Secret", it.secret_name.text(), &it.items)))
        .or_else(|| volume.downward_api.as_ref().map(|it| downward_api_files(&it.items)));
    if let Some((kind, paths)) = plain {
        nested(&volume.name, &kind, paths.into_iter().map(|path| File { path, source: None }), report);
    }
    let Some(projected) = &volume.projected else { return };
    let sources: Vec<_> = projected.sources.items().iter().filter_map(projection).collect();
    if sources.len() < projected.sources.items().len() {
        report.warn(format!("volume {:?} (Projected) has no sources provided", volume.name));
    }
    let files = sources.iter().flat_map(|(name, paths)| paths.iter().map(|path| File { path, source: Some(name) }));
    nested(&volume.name, "Projected", files, report);
}

fn nested<'a>(volume: &str, kind: &str, files: impl Iterator<Item = File<'a>>, report: &mut Report) {
    let is_within =
        |inner: &str, outer| inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let files: Vec<_> =
        files.take(MOST_COMPARED).map(|file| File { path: file.path.trim_end_matches('/'), ..file }).collect();
    for (index, file) in files.iter().enumerate() {
        for other in files[..index].iter().filter(|it| is_within(it.path, file.path) || is_within(file.path, it.path)) {
            report.warn(format!("volume {volume:?} ({kind}): overlapping paths: {file} with {other}"));
        }
    }
}
