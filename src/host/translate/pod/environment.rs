//! Translates a container's environment: the downward API and the service variables.
//!
//! The host's values of a pod's name, labels and the like are not the tenant's. So the tenant's are put in annotations,
//! and the downward API is pointed at those.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::CONTAINER_LISTS;
use crate::host::context::{Context, refuse};
use crate::host::names;
use crate::host::view::{self, PodOptions, values_at};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::service::Service;
use crate::schema::field::{Path, Report};
use crate::store::{Key, Object};
use crate::unstructured;

const IN_CONTAINER: &str = "env.valueFrom.fieldRef.fieldPath";
const IN_VOLUMES: [&str; 2] =
    ["volumes.downwardAPI.items.fieldRef.fieldPath", "volumes.projected.sources.downwardAPI.items.fieldRef.fieldPath"];
/// No host takes a larger request, and each container repeats the links.
const MAX_LINK_BYTES: usize = 3 << 20;
/// What JSON adds to a variable.
const VARIABLE_BYTES: usize = r#"{"name":"","value":""},"#.len();

fn is_virtual(field_path: &str) -> bool {
    field_path.starts_with("metadata.") || field_path == "spec.serviceAccountName"
}

/// The field path that reads an annotation.
pub fn reading(annotation: &str) -> String {
    format!("metadata.annotations['{annotation}']")
}

fn redirect(field_path: &mut Value) {
    if let Some(own) = field_path.as_str().filter(|own| is_virtual(own)) {
        *field_path = reading(&names::field_key(own)).into();
    }
}

pub fn redirect_volumes(spec: &mut Value) {
    for path in IN_VOLUMES {
        unstructured::walk(spec, path, &mut redirect);
    }
}

pub fn field_annotations(pod: &Value) -> Vec<(String, Value)> {
    let spec = &pod["spec"];
    let in_containers = CONTAINER_LISTS.iter().flat_map(|list| values_at(&spec[list], IN_CONTAINER));
    let used = in_containers.chain(IN_VOLUMES.iter().flat_map(|path| values_at(spec, path))).filter_map(Value::as_str);
    let used: BTreeSet<_> = used.filter(|path| is_virtual(path)).collect();
    used.into_iter().map(|path| (names::field_key(path), field_value(pod, path).into())).collect()
}

fn field_value(pod: &Value, field_path: &str) -> String {
    let (field, key) = field_path.strip_suffix("']").and_then(|path| path.split_once("['")).unzip();
    match (unstructured::get(pod, field.unwrap_or(field_path)), key) {
        (Some(map), Some(key)) => map[key].as_str().unwrap_or_default().to_owned(),
        (Some(Value::Object(map)), None) => {
            map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("\n")
        }
        (value, _) => value.and_then(Value::as_str).unwrap_or_default().to_owned(),
    }
}

/// The variables of the tenant's Services. Those of `kubernetes` hide the host's, which the kubelet always sets.
pub fn service_links(context: &Context, pod: &Value, report: &mut Report) -> Vec<(String, String)> {
    let containers: usize = CONTAINER_LISTS.iter().map(|list| values_at(&pod["spec"], list).len()).sum();
    let mut links = BTreeMap::new();
    add_links(&mut links, "kubernetes", context.services.api, &[("https", "TCP", 443)]);
    let linked = view::spec::<PodOptions>(pod).enable_service_links != Some(false);
    let services = if linked { context.store.peek_all("services", context.namespace) } else { Vec::new() };
    let mut bytes = 0;
    for object in services.iter().filter(|object| object.name() != "kubernetes") {
        let Ok(Service { spec, .. }) = object.view() else { continue };
        let ports: Vec<_> =
            spec.ports.items().iter().map(|port| (port.name.text(), port.protocol.text(), port.port)).collect();
        if let Ok(address) = spec.cluster_ip.text().parse() {
            let mut own = BTreeMap::new();
            add_links(&mut own, object.name(), address, &ports);
            bytes += own.iter().map(|(name, value)| name.len() + value.len() + VARIABLE_BYTES).sum::<usize>();
            links.extend(own);
        }
        if bytes.saturating_mul(containers) > MAX_LINK_BYTES {
            let why = "the namespace's Services make too many variables for this pod's containers; set it to false";
            refuse(report, &Path::new("spec.enableServiceLinks"), why);
            return Vec::new();
        }
    }
    links.into_iter().collect()
}

/// A port is its name, protocol and number.
fn add_links(links: &mut BTreeMap<String, String>, service: &str, address: IpAddr, ports: &[(&str, &str, i32)]) {
    let shout = |name: &str| name.to_uppercase().replace('-', "_");
    let mut set = |suffix: std::fmt::Arguments, value: String| {
        let mut name = shout(service);
        let _ = name.write_fmt(suffix);
        links.insert(name, value);
    };
    set(format_args!("_SERVICE_HOST"), address.to_string());
    for (at, (name, protocol, number)) in ports.iter().enumerate() {
        let url =
            format!("{}://{}", protocol.to_lowercase(), SocketAddr::new(address, u16::try_from(*number).unwrap_or(0)));
        if at == 0 {
            set(format_args!("_SERVICE_PORT"), number.to_string());
            set(format_args!("_PORT"), url.clone());
        }
        if !name.is_empty() {
            set(format_args!("_SERVICE_PORT_{}", shout(name)), number.to_string());
        }
        for (suffix, value) in [
            ("", url),
            ("_PROTO", protocol.to_lowercase()),
            ("_PORT", number.to_string()),
            ("_ADDR", address.to_string()),
        ] {
            set(format_args!("_PORT_{number}_{protocol}{suffix}"), value);
        }
    }
}

/// The links go first, so that the container's own variables can refer to them, and give way to any that it sets.
pub fn translate(context: &Context, container: &mut Value, links: &[(String, String)]) {
    unstructured::walk(container, IN_CONTAINER, &mut redirect);
    let mut taken: HashSet<String> =
        values_at(container, "env.name").into_iter().filter_map(|name| Some(name.as_str()?.to_owned())).collect();
    for source in values_at(container, "envFrom") {
        let named = [("configmaps", "configMapRef.name"), ("secrets", "secretRef.name")];
        let object = named.iter().find_map(|(resource, name)| {
            context.store.peek(&Key::new(resource, context.namespace, unstructured::text(source, name)))
        });
        let (keys, prefix) = (object.map(|object| object.memo(DataKeys::of)), unstructured::text(source, "prefix"));
        let is_set = |name: &&String| {
            name.strip_prefix(prefix).zip(keys.as_ref()).is_some_and(|(key, keys)| keys.0.contains(key))
        };
        taken.extend(links.iter().map(|(name, _)| name).filter(is_set).cloned());
    }
    let added = links
        .iter()
        .filter(|(name, _)| !taken.contains(name))
        .map(|(name, value)| json!({"name": name, "value": value}));
    let all: Vec<_> = added.chain(values_at(container, "env").into_iter().cloned()).collect();
    unstructured::put(container, "env", all);
}

struct DataKeys(HashSet<String>);

impl DataKeys {
    fn of(object: &Object) -> Self {
        #[derive(serde::Deserialize)]
        struct Keyed {
            data: BTreeMap<String, serde::de::IgnoredAny>,
        }
        Self(object.view().map(|Keyed { data }| data.into_keys().collect()).unwrap_or_default())
    }
}
