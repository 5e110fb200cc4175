//! PersistentVolumes, and the kinds of `storage.k8s.io`.

mod attachment;
mod classes;
mod csi;
mod source;
mod volume;

use std::collections::BTreeMap;

pub use attachment::Attachments;
pub use classes::{AttributesClasses, StorageClasses};
pub use csi::{Capacities, CsiNodes, Drivers};
pub use volume::Volumes;

use crate::schema::field::{Path, Report};

const MAX_MAP_BYTES: usize = 256 * 1024;

fn check_map_size(map: &BTreeMap<String, String>, path: &Path, report: &mut Report) {
    if map.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_MAP_BYTES {
        report.too_long(path, MAX_MAP_BYTES);
    }
}
