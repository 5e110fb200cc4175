//! Kubernetes' escaping of property names that are not CEL identifiers.

use std::borrow::Cow;

/// The property that a field's name in an expression stands for.
pub(super) fn unescape(field: &str) -> Cow<'_, str> {
    const RESERVED: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";
    if !field.contains("__") {
        return field.into();
    }
    let word = field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(word) = word.filter(|word| RESERVED.split(' ').any(|reserved| reserved == *word)) {
        return word.into();
    }
    let piece = |(index, piece)| match (index % 2, piece) {
        (1, "underscores") => "__",
        (1, "dot") => ".",
        (1, "dash") => "-",
        (1, "slash") => "/",
        _ => piece,
    };
    field.split("__").enumerate().map(piece).collect::<String>().into()
}
