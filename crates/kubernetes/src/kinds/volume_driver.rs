//! The sources of storage that both a pod's volume and a PersistentVolume can have. The two use different types with
//! the same fields, so sources are read as JSON.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::names;
use crate::schema::field::{Path, Report};
use crate::unstructured::{get, is_zero, set, set_if_zero, text};

pub const LONG_ISCSI_NAME: &str = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters if \
                                   iscsi.initiatorName is specified.";

const HOST_PATH_TYPES: &[&str] =
    &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

pub fn set_defaults(driver: &str, source: &mut Value) {
    match driver {
        "hostPath" => set(source, "type", ""),
        "iscsi" => set_if_zero(source, "iscsiInterface", "default"),
        "rbd" => {
            set_if_zero(source, "pool", "rbd");
            set_if_zero(source, "user", "admin");
            set_if_zero(source, "keyring", "/etc/ceph/keyring");
        }
        "azureDisk" => {
            set(source, "cachingMode", "ReadWrite");
            set(source, "fsType", "ext4");
            set(source, "readOnly", false);
            set(source, "kind", "Shared");
        }
        "scaleIO" => {
            set_if_zero(source, "storageMode", "ThinProvisioned");
            set_if_zero(source, "fsType", "xfs");
        }
        _ => {}
    }
}

fn required_fields(driver: &str) -> &'static [&'static str] {
    match driver {
        "awsElasticBlockStore" | "cinder" | "portworxVolume" => &["volumeID"],
        "azureDisk" => &["diskName", "diskURI"],
        "azureFile" => &["secretName", "shareName"],
        "cephfs" => &["monitors"],
        "flexVolume" => &["driver"],
        "gcePersistentDisk" => &["pdName"],
        "glusterfs" => &["endpoints", "path"],
        "hostPath" => &["path"],
        "iscsi" => &["targetPortal", "iqn"],
        "nfs" => &["server", "path"],
        "photonPersistentDisk" => &["pdID"],
        "quobyte" => &["volume"],
        "rbd" => &["monitors", "image"],
        "scaleIO" => &["gateway", "system", "volumeName"],
        "storageos" => &["volumeName"],
        "vsphereVolume" => &["volumePath"],
        _ => &[],
    }
}

/// `driver` is the name of the field that holds `source`.
pub fn check(driver: &str, source: &Value, path: &Path, report: &mut Report) {
    let mut source = Source { fields: source, path, report };
    required_fields(driver).iter().for_each(|field| source.require(field));
    match driver {
        "hostPath" => {
            source.refuse_if(steps_back(source.text("path")), "path", "must not contain '..'");
            source.one_of("type", HOST_PATH_TYPES);
        }
        "nfs" => source.refuse_if(!source.text("path").starts_with('/'), "path", "must be an absolute path"),
        "awsElasticBlockStore" | "gcePersistentDisk" => source.byte("partition", 1),
        "azureDisk" => source.azure_disk(),
        "fc" => source.fibre_channel(),
        "flexVolume" => source.flex_options(),
        "flocker" => source.flocker(),
        "iscsi" => source.iscsi(),
        "quobyte" => source.quobyte(),
        "storageos" => {
            ["volumeName", "volumeNamespace"].iter().for_each(|field| source.check(field, field, names::dns_label))
        }
        _ => {}
    }
    if matches!(driver, "cinder" | "storageos") && get(source.fields, "secretRef").is_some() {
        source.require("secretRef.name");
    }
}

pub fn steps_back(path: &str) -> bool {
    path.split('/').any(|step| step == "..")
}

struct Source<'a> {
    fields: &'a Value,
    path: &'a Path,
    report: &'a mut Report,
}

impl<'a> Source<'a> {
    fn text(&self, field: &str) -> &'a str {
        text(self.fields, field)
    }

    fn has(&self, field: &str) -> bool {
        get(self.fields, field).is_some_and(|value| !is_zero(value))
    }

    fn require(&mut self, field: &str) {
        self.require_if(!self.has(field), field, "");
    }

    fn require_if(&mut self, is_missing: bool, field: &str, detail: &str) {
        if is_missing {
            self.report.required(&self.path.child(field), detail);
        }
    }

    fn refuse_if(&mut self, is_wrong: bool, field: &str, detail: &str) {
        if is_wrong {
            self.report.invalid(&self.path.child(field), &self.fields[field], detail);
        }
    }

    fn check(&mut self, field: &str, reported_as: &str, syntax: fn(&str) -> Vec<String>) {
        self.report.check_given(&self.path.child(reported_as), self.text(field), syntax);
    }

    fn one_of(&mut self, field: &str, supported: &[&str]) {
        self.report.one_of(&self.path.child(field), self.text(field), supported);
    }

    /// Zero always passes, since it may mean that the field is not set.
    fn byte(&mut self, field: &str, least: u8) {
        let is_wrong = self.fields[field].as_i64().is_some_and(|number| u8::try_from(number).is_err());
        self.refuse_if(is_wrong, field, &format!("must be between {least} and 255, inclusive"));
    }

    fn azure_disk(&mut self) {
        self.one_of("cachingMode", &["None", "ReadOnly", "ReadWrite"]);
        self.one_of("kind", &["Dedicated", "Managed", "Shared"]);
        let (start, form) = match self.text("kind") {
            "Managed" => {
                ("/subscriptions/", "{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}")
            }
            _ => ("https://", "{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd"),
        };
        if !self.text("diskURI").starts_with(start) {
            self.one_of("diskURI", &[&[start, form].concat()]);
        }
    }

    fn fibre_channel(&mut self) {
        let (has_targets, has_ids) = (self.has("targetWWNs"), self.has("wwids"));
        self.require_if(
            !has_targets && !has_ids,
            "targetWWNs",
            "must specify either targetWWNs or wwids, but not both",
        );
        self.refuse_if(
            has_targets && has_ids,
            "targetWWNs",
            "targetWWNs and wwids can not be specified simultaneously",
        );
        if has_targets {
            self.require_if(self.fields["lun"].is_null(), "lun", "lun is required if targetWWNs is specified");
            self.byte("lun", 0);
        }
    }

    fn flex_options(&mut self) {
        for key in self.fields["options"].as_object().into_iter().flat_map(|options| options.keys()) {
            let domain = format!(".{}", key.split('/').next().unwrap_or(key).to_lowercase());
            if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
                self.report.invalid(
                    &self.path.child("options").key(key),
                    key,
                    "kubernetes.io and k8s.io namespaces are reserved",
                );
            }
        }
    }

    fn flocker(&mut self) {
        match (self.has("datasetName"), self.has("datasetUUID")) {
            (false, false) => self.report.required(self.path, "one of datasetName and datasetUUID is required"),
            (true, true) => {
                self.report.invalid(
                    self.path,
                    "resource",
                    "datasetName and datasetUUID can not be specified simultaneously",
                );
            }
            _ => {}
        }
        self.refuse_if(self.text("datasetName").contains('/'), "datasetName", "must not contain '/'");
    }

    fn iscsi(&mut self) {
        self.check("iqn", "iqn", iscsi_name);
        self.byte("lun", 0);
        let authenticates = self.has("chapAuthDiscovery") || self.has("chapAuthSession");
        self.require_if(authenticates && self.fields["secretRef"].is_null(), "secretRef", "");
        if let Some(name) = self.fields["initiatorName"].as_str() {
            self.report.check(&self.path.child("initiatorname"), name, iscsi_name);
        }
    }

    fn quobyte(&mut self) {
        const FORM: &str = "must be a host:port pair or multiple pairs separated by commas";
        let is_pair = |text: &str| {
            text.rsplit_once(':')
                .is_some_and(|(host, _)| !host.contains(':') || (host.starts_with('[') && host.ends_with(']')))
        };
        if !self.has("registry") {
            self.require_if(true, "registry", FORM);
        } else if self.text("tenant").len() > 64 {
            self.require_if(true, "tenant", "must be a UUID and may not exceed a length of 64 characters");
        } else {
            self.refuse_if(!self.text("registry").split(',').all(is_pair), "registry", FORM);
        }
    }
}

fn iscsi_name(name: &str) -> Vec<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:(?:iqn.*)?iqn\.[0-9]{4}-[0-9]{2}\.[[:alnum:].-]+:[^,;*&$|\s]+|eui.[[:alnum:]]{16}|naa.[[:alnum:]]{32})$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    match name.get(..3) {
        _ if NAME.is_match(name) => Vec::new(),
        Some("iqn" | "eui" | "naa") => vec!["must be valid format".to_owned()],
        _ => vec!["must be valid format starting with iqn, eui, or naa".to_owned()],
    }
}
