//! Hashes templates, and builds objects from them.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::unstructured::{self, copy, put};

/// The label by which a Deployment tells its ReplicaSets' pods apart. A template's digest leaves it out.
pub const HASH_LABEL: &str = "pod-template-hash";
/// With no vowels, a hash spells nothing.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const HASH_LENGTH: usize = 10;
const MAX_NAME_BYTES: usize = 253;

/// A digest of a template, which is equal for equal templates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TemplateDigest(u128);

impl TemplateDigest {
    pub fn of(template: &Value) -> Self {
        let mut template = template.clone();
        if let Some(Value::Object(labels)) = unstructured::get_mut(&mut template, "metadata.labels") {
            labels.remove(HASH_LABEL);
            if labels.is_empty() {
                unstructured::remove(&mut template, "metadata.labels");
            }
        }
        unstructured::remove(&mut template, "$patch");
        template.sort_all_objects();
        Self(number(template.to_string().as_bytes()))
    }

    /// The hash that appears in names and labels. This is a stored format: it must never change.
    pub fn hash(self, collisions: i64) -> String {
        let mut rest = number(format!("{:032x}/{collisions}", self.0).as_bytes());
        let letter = |_| {
            let letter = ALPHABET[(rest % ALPHABET.len() as u128) as usize];
            rest /= ALPHABET.len() as u128;
            char::from(letter)
        };
        (0..HASH_LENGTH).map(letter).collect()
    }
}

fn number(bytes: &[u8]) -> u128 {
    digest(&SHA256, bytes).as_ref().iter().take(16).fold(0, |number, byte| number << 8 | u128::from(*byte))
}

/// `{owner}-{hash}`, cut to fit a name.
pub fn hashed_name(owner: &str, hash: &str) -> String {
    format!("{}-{hash}", owner[..owner.floor_char_boundary(MAX_NAME_BYTES - 1 - HASH_LENGTH)].trim_end_matches('.'))
}

/// An object with a template's labels, annotations and spec.
pub fn instance(template: &Value) -> Value {
    let mut object = json!({"metadata": {}});
    for field in ["metadata.labels", "metadata.annotations", "spec"] {
        copy(&mut object, field, template);
    }
    object
}

/// A pod whose name will start with its owner's.
pub fn pod(template: &Value, owner: &str) -> Value {
    let mut pod = instance(template);
    copy(&mut pod, "metadata.finalizers", template);
    put(
        &mut pod,
        "metadata.generateName",
        if owner.len() < MAX_NAME_BYTES { format!("{owner}-") } else { owner.into() },
    );
    pod
}

pub fn label(object: &mut Value, key: &str, value: impl ToString) {
    unstructured::merge(object, "metadata.labels", [(key.to_owned(), value.to_string().into())]);
}

pub fn annotate(object: &mut Value, key: &str, value: impl ToString) {
    unstructured::merge(object, "metadata.annotations", [(key.to_owned(), value.to_string().into())]);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(image: &str) -> Value {
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}})
    }

    #[test]
    fn hashes_never_change() {
        let hash = |image, collisions| TemplateDigest::of(&template(image)).hash(collisions);
        assert_eq!([hash("web:1", 0), hash("web:1", 1), hash("web:2", 0)], ["5jndf552zn", "v4lkg8jtjt", "rg6c6qjwts"]);
    }

    #[test]
    fn the_hash_label_is_no_part_of_a_template() {
        for mut template in [template("web:1"), json!({"metadata": {}, "spec": {}})] {
            let before = TemplateDigest::of(&template);
            label(&mut template, HASH_LABEL, "abc");
            assert_eq!(TemplateDigest::of(&template), before);
            label(&mut template, "tier", "front");
            assert_ne!(TemplateDigest::of(&template), before);
        }
    }

    #[test]
    fn long_names_are_cut() {
        assert_eq!(hashed_name(&"a".repeat(253), "bcdfghjklm").len(), 253);
        assert_eq!(hashed_name(&"a.".repeat(126), "x"), format!("{}a-x", "a.".repeat(120)));
    }
}
