//! The simple paths of selectable fields and of a rule's `fieldPath`: `.a.b` and `['c.d']`.

use super::Node;
use crate::schema::field::Path;

pub struct FieldPath<'a> {
    pub keys: Vec<String>,
    /// The path as error messages print it.
    pub shown: Path,
    pub node: &'a Node,
}

impl Node {
    pub fn resolve(&self, text: &str, allows_brackets: bool) -> Result<FieldPath<'_>, String> {
        let (mut found, mut rest) = (FieldPath { keys: Vec::new(), shown: Path::default(), node: self }, text);
        while !rest.is_empty() {
            let key;
            (key, rest) = match (rest.strip_prefix('.'), rest.strip_prefix('[')) {
                (Some(""), _) => return Err("unexpected end of JSON path".to_owned()),
                (Some(after), _) => (word(after).to_owned(), &after[word(after).len()..]),
                (_, Some(after)) if allows_brackets => quoted(after).ok_or("expected single quoted string")?,
                (_, Some(_)) => return Err("array notation is not allowed".to_owned()),
                _ => return Err(format!("expected [ or . but got: {}", word(rest))),
            };
            found.shown = found.node.member_path(&found.shown, &key);
            found.node = found.node.member(&key).ok_or("does not refer to a valid field")?;
            found.keys.push(key);
        }
        Ok(found)
    }
}

fn word(text: &str) -> &str {
    text.split(['.', '[', ']']).next().unwrap_or_default()
}

/// Reads `'key']`, and gives the key and what follows.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut key, mut chars) = (String::new(), text.strip_prefix('\'')?.chars());
    loop {
        match chars.next()? {
            '\'' => return Some((key, chars.as_str().strip_prefix(']')?)),
            '\\' => key.push(chars.next().filter(|escaped| matches!(escaped, '\'' | '\\'))?),
            other => key.push(other),
        }
    }
}
