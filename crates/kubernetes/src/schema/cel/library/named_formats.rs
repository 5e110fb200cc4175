//! `format.dns1123Label().validate(name)` and the like.

use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result, Value};
use crate::schema::{formats, names};

pub const SIGNATURES: &str = "
    format.dns1123Label format.dns1123Subdomain format.dns1035Label format.qualifiedName: -> NamedFormat
    format.dns1123LabelPrefix format.dns1123SubdomainPrefix format.dns1035LabelPrefix: -> NamedFormat
    format.labelValue format.uri format.uuid format.byte format.date format.datetime: -> NamedFormat
    format.named: string -> ?NamedFormat
    .validate: NamedFormat string -> ?[string]";

type Faults = fn(&str) -> Vec<String>;

const FORMATS: [(&str, Faults); 13] = [
    ("dns1123Label", names::dns_label),
    ("dns1123Subdomain", names::dns_subdomain),
    ("dns1035Label", names::dns_1035_label),
    ("qualifiedName", names::qualified_name),
    ("dns1123LabelPrefix", |text| names::label_name(text, true)),
    ("dns1123SubdomainPrefix", |text| names::subdomain_name(text, true)),
    ("dns1035LabelPrefix", |text| names::label_1035_name(text, true)),
    ("labelValue", names::label_value),
    ("uri", |text| unless("uri", text, "invalid URI")),
    ("uuid", |text| unless("uuid", text, "does not match the UUID format")),
    ("byte", |text| unless("byte", text, "invalid base64")),
    ("date", |text| unless("date", text, "invalid date")),
    ("datetime", |text| unless("datetime", text, "invalid datetime")),
];

fn unless(format: &str, text: &str, fault: &str) -> Vec<String> {
    Vec::from_iter(formats::named(format).filter(|accepts| !accepts(text)).map(|_| fault.to_owned()))
}

pub fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &Meter) -> Result<Value<'a>> {
    let find = |wanted: &str| FORMATS.iter().find(|(own, _)| *own == wanted);
    let format = |wanted: &str| find(wanted).map(|(name, _)| Value::Format(name));
    match (name, arguments) {
        ("format.named", [Value::String(wanted)]) => Ok(Value::optional(format(wanted))),
        ("validate", [Value::Format(format), Value::String(text)]) => {
            let faults = find(format).ok_or(Error::NoOverload)?.1(text);
            meter.charge_bytes(faults.iter().map(String::len).sum())?;
            Ok(Value::optional((!faults.is_empty()).then(|| Value::list(faults))))
        }
        _ => name.strip_prefix("format.").and_then(format).ok_or(Error::NoOverload),
    }
}
