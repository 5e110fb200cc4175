//! A URL and its parts.

use std::collections::BTreeMap;
use std::rc::Rc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Value;
use super::collections::{Map, MapKey};
use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result};

const ESCAPED_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// Kept as it was written: a URL parser would normalize its host, port and path.
pub struct Url {
    pub text: String,
}

impl Url {
    pub(in crate::schema::cel) fn part<'a>(&self, getter: &str, meter: &Meter) -> Result<Value<'a>> {
        let text = self.text.split('#').next().unwrap_or_default();
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, rest) = text.split_once(':').filter(|_| !text.starts_with('/')).unwrap_or(("", text));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let host = authority.rsplit('@').next().unwrap_or_default();
        let (hostname, port) = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""));
        Ok(match getter {
            "getScheme" => scheme.to_ascii_lowercase().into(),
            "getHost" => host.into(),
            "getHostname" => hostname.trim_matches(['[', ']']).into(),
            "getPort" => port.into(),
            "getEscapedPath" => utf8_percent_encode(path, ESCAPED_IN_PATH).to_string().into(),
            "getQuery" => {
                let mut values: BTreeMap<_, Vec<_>> = BTreeMap::new();
                for (name, value) in form_urlencoded::parse(query.as_bytes()) {
                    meter.charge(2)?;
                    values.entry(MapKey::Text(name.into())).or_default().push(value.into_owned());
                }
                Value::Map(Map::Built(Rc::new(
                    values.into_iter().map(|(name, all)| (name, Value::list(all))).collect(),
                )))
            }
            _ => return Err(Error::NoOverload),
        })
    }
}
