//! Chooses the representation of a reply from `Accept`.

use http::HeaderMap;
use http::header::ACCEPT;

use crate::status::{Result, Status};

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub const YAML: &str = "application/yaml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    Protobuf,
}

impl Format {
    pub fn named(media_type: &str) -> Option<Self> {
        [Self::Json, Self::Yaml, Self::Protobuf]
            .into_iter()
            .find(|format| format.media_type().eq_ignore_ascii_case(media_type))
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => super::reply::JSON,
            Self::Yaml => YAML,
            Self::Protobuf => PROTOBUF,
        }
    }
}

/// The kind in which objects are sent. The text is the `apiVersion` of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    Whole,
    Table(&'static str),
    Metadata(&'static str),
    MetadataList(&'static str),
}

/// One entry of an `Accept` header.
pub struct MediaRange<'a>(&'a str);

impl<'a> MediaRange<'a> {
    /// The client's entries, most wanted first.
    pub fn accepted(headers: &'a HeaderMap) -> Vec<Self> {
        let entries =
            headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok()).flat_map(|text| text.split(','));
        let mut ranges: Vec<_> = entries.filter(|entry| !entry.trim().is_empty()).map(Self).collect();
        ranges.sort_by(|one, other| other.quality().total_cmp(&one.quality()));
        if ranges.is_empty() { vec![Self("*/*")] } else { ranges }
    }

    /// Wildcards count as JSON.
    pub fn media_type(&self) -> &'a str {
        match self.0.split(';').next().unwrap_or_default().trim() {
            "*/*" | "application/*" => super::reply::JSON,
            named => named,
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&'a str> {
        let mut parameters = self.0.split(';').skip(1).filter_map(|parameter| parameter.trim().split_once('='));
        parameters.find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    fn quality(&self) -> f32 {
        self.parameter("q").and_then(|quality| quality.parse().ok()).unwrap_or(1.0)
    }

    fn shape(&self) -> Option<ReplyKind> {
        let Some(kind) = self.parameter("as") else { return Some(ReplyKind::Whole) };
        let version = match (self.parameter("g")?, self.parameter("v")?) {
            ("meta.k8s.io", "v1") => "meta.k8s.io/v1",
            ("meta.k8s.io", "v1beta1") => "meta.k8s.io/v1beta1",
            _ => return None,
        };
        match kind {
            "Table" => Some(ReplyKind::Table(version)),
            "PartialObjectMetadata" => Some(ReplyKind::Metadata(version)),
            "PartialObjectMetadataList" => Some(ReplyKind::MetadataList(version)),
            _ => None,
        }
    }
}

/// The first representation that can be given. JSON is what the store holds, so it wins over protobuf whenever the
/// client takes both.
pub fn negotiate(headers: &HeaderMap, has_protobuf: bool) -> Result<(Format, ReplyKind)> {
    let ranges = MediaRange::accepted(headers);
    let mut possible = ranges
        .iter()
        .filter_map(|range| Some((Format::named(range.media_type())?, range.shape()?)))
        .filter(|choice| match choice {
            (Format::Protobuf, ReplyKind::Table(_)) => false,
            (Format::Protobuf, ReplyKind::Whole) => has_protobuf,
            _ => true,
        });
    match possible.next() {
        Some((Format::Protobuf, shape)) if possible.any(|other| other == (Format::Json, shape)) => {
            Ok((Format::Json, shape))
        }
        Some(choice) => Ok(choice),
        None => {
            let protobuf = if has_protobuf { format!(", {PROTOBUF}") } else { String::new() };
            Err(not_acceptable(format_args!(
                "only the following media types are accepted: application/json, {YAML}{protobuf}"
            )))
        }
    }
}

/// Removes Table from `Accept`, for a response that has no table form: a review, a token, or a bare `Status`.
pub fn rule_out_tables(headers: &mut HeaderMap) -> Result<()> {
    let (tables, others): (Vec<_>, Vec<_>) =
        MediaRange::accepted(headers).into_iter().partition(|range| range.parameter("as") == Some("Table"));
    if others.is_empty() {
        return Err(not_acceptable(format_args!(
            "only the following media types are accepted: application/json, {YAML}, {PROTOBUF}"
        )));
    } else if !tables.is_empty() {
        let rest = others.iter().map(|range| range.0).collect::<Vec<_>>().join(",");
        headers.insert(ACCEPT, rest.parse().map_err(Status::internal)?);
    }
    Ok(())
}

/// Whether JSON is to be indented: if the parameter `pretty` says so, or else for the clients that people use.
pub fn wants_pretty(headers: &HeaderMap, asked: Option<bool>) -> bool {
    let agent = || headers.get(http::header::USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    asked.unwrap_or_else(|| ["curl", "Wget", "Mozilla"].iter().any(|name| agent().starts_with(name.as_bytes())))
}

pub fn not_acceptable(message: impl std::fmt::Display) -> Status {
    Status::new(406, "NotAcceptable", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_possible_choice_wins_but_json_beats_protobuf() {
        let table = "application/json;as=Table;v=v1;g=meta.k8s.io";
        for (accept, expected) in [
            (String::new(), Some((Format::Json, ReplyKind::Whole))),
            (format!("{PROTOBUF}, */*"), Some((Format::Json, ReplyKind::Whole))),
            (PROTOBUF.to_owned(), Some((Format::Protobuf, ReplyKind::Whole))),
            (format!("{table},application/json"), Some((Format::Json, ReplyKind::Table("meta.k8s.io/v1")))),
            (
                "application/json;as=Table;v=v9;g=meta.k8s.io,application/yaml".to_owned(),
                Some((Format::Yaml, ReplyKind::Whole)),
            ),
            ("application/json;q=0.5,application/yaml".to_owned(), Some((Format::Yaml, ReplyKind::Whole))),
            ("text/html".to_owned(), None),
        ] {
            let headers = HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())]);
            assert_eq!(negotiate(&headers, true).ok(), expected, "{accept}");
        }
    }
}
