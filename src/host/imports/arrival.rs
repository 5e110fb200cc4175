//! Imported objects in the image of a tenant that is being cloned or restored.

use serde_json::Value;

use super::objects::{is_held, let_go};
use crate::host::Host;
use crate::host::kind::Kind;
use crate::host::record::{Record, Source};
use crate::kinds::defaults;
use crate::status::Result;
use crate::store::Image;

/// On a server with no host, nothing would ever remove their finalizer.
pub fn let_all_go(image: &mut Image) -> Result<()> {
    for object in Vec::from_iter(image.objects().filter(|object| is_held(object)).cloned()) {
        let mut value = object.view()?;
        let_go(&mut value);
        image.put(object.key(), &value)?;
    }
    Ok(())
}

impl Host {
    /// Drops what the host said of the source's objects, and returns what the clone cannot share with it.
    pub(in crate::host) fn clone_imports(&self, image: &mut Image) -> Result<Vec<String>> {
        let mut unshared = Vec::new();
        for declaration in self.settings.imports.all() {
            for object in image.list(declaration.api.storage).iter().filter(|object| is_held(object)) {
                let mut value: Value = object.view()?;
                defaults::remove(&mut value, "status");
                image.put(object.key(), &value)?;
                let names: Vec<_> = declaration.host_names(&value).iter().map(ToString::to_string).collect();
                if !names.is_empty() {
                    let source = Source::of(Kind::Imported(declaration.api), object);
                    image.put_record(&source.record_key(), &Record { kept_off: true, ..Record::settled(&source) })?;
                    let (kind, path, names) = (declaration.api.kind, object.key().path(), names.join(", "));
                    unshared
                        .push(format!("the {kind} {path} is not served until it has other host names than {names}"));
                }
            }
        }
        Ok(unshared)
    }
}
