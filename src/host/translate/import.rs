//! Translates the `spec` of an imported object by its declaration. Nothing here does I/O.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::host::context::refuse;
use crate::host::isolation::ingress_names;
use crate::host::kind::Kind;
use crate::host::names::Tenant;
use crate::host::record::Source;
use crate::host::settings::HostSettings;
use crate::host::settings::imports::{ANY_KEY, Declaration, ImportRule, is_local};
use crate::isolation::{HostPattern, Isolation};
use crate::schema::field::{Path, Report};
use crate::schema::names::dns_subdomain;
use crate::status::Result;

/// Translates the specs of one tenant's objects in one namespace.
pub struct SpecTranslator<'a> {
    pub tenant: Tenant<'a>,
    pub namespace: &'a str,
    pub settings: &'a HostSettings,
    pub isolation: &'a Isolation,
}

/// What a declaration says of one field, and of those within it.
#[derive(Default)]
struct Field<'a> {
    rule: Option<&'a ImportRule>,
    required: Vec<&'a str>,
    within: BTreeMap<&'a str, Self>,
}

impl<'a> Field<'a> {
    fn of(declaration: &'a Declaration, object: &Value) -> Self {
        let mut root = Self::default();
        for (path, rule) in declaration.rules(object) {
            path.split('.').fold(&mut root, |field, step| field.within.entry(step).or_default()).rule = Some(rule);
        }
        for (parent, name) in declaration.required(object).into_iter().filter_map(|path| path.rsplit_once('.')) {
            let parent = parent.split('.').try_fold(&mut root, |field, step| field.within.get_mut(step));
            parent.into_iter().for_each(|parent| parent.required.push(name));
        }
        root
    }
}

impl SpecTranslator<'_> {
    /// The host's `spec`. `schema` is the host's, of a whole object.
    pub fn spec(&self, declaration: &Declaration, schema: &Value, object: &Value, report: &mut Report) -> Value {
        let mut content = object.as_object().cloned().unwrap_or_default();
        content.retain(|field, value| {
            !(value.is_null() || ["apiVersion", "kind", "metadata", "status"].contains(&field.as_str()))
        });
        // Required fields are reported as missing in an object with no spec too.
        content.entry("spec").or_insert_with(|| Map::new().into());
        let root = Field::of(declaration, object);
        let mut translated = self.fields(&root, schema, &content, &Path::default(), report);
        let names = declaration.host_names(object).len();
        if names > ingress_names::MOST_NAMES {
            report.too_many(&Path::new("spec"), names, ingress_names::MOST_NAMES);
        }
        translated.remove("spec").unwrap_or_default()
    }

    fn fields(
        &self,
        known: &Field,
        schema: &Value,
        fields: &Map<String, Value>,
        path: &Path,
        report: &mut Report,
    ) -> Map<String, Value> {
        for name in &known.required {
            if fields
                .get(*name)
                .is_none_or(|value| value.is_null() || *value == "" || *value == Value::Array(Vec::new()))
            {
                report.required(&path.child(name), "on this shared host, it cannot be left to the host's default");
            }
        }
        let mut translated = Map::new();
        for (name, value) in fields {
            let (path, schema) =
                (path.child(name), schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]));
            let sent = match known.within.get(name.as_str()).or_else(|| known.within.get(ANY_KEY)) {
                Some(Field { rule: Some(ImportRule::SecretLabels | ImportRule::SecretAnnotations), .. }) => continue,
                Some(field) => self.value(field, schema, (value, fields), &path, report),
                // The host would fill in the same.
                None if schema.get("default") == Some(value) => value.clone(),
                None => {
                    refuse(report, &path, "the import does not allow this field here");
                    continue;
                }
            };
            translated.insert(name.clone(), sent);
        }
        translated
    }

    /// Translates one value, which is given with its sibling fields.
    fn value(
        &self,
        field: &Field,
        schema: &Value,
        (value, beside): (&Value, &Map<String, Value>),
        path: &Path,
        report: &mut Report,
    ) -> Value {
        match (value, field.rule) {
            (Value::Array(items), _) => {
                let each = |(at, item)| self.value(field, &schema["items"], (item, beside), &path.index(at), report);
                items.iter().enumerate().map(each).collect()
            }
            (Value::Null, _) => Value::Null,
            (Value::Object(fields), None) => self.fields(field, schema, fields, path, report).into(),
            (Value::Object(_), Some(_)) | (_, None) => {
                refuse(report, path, "the import does not allow a value of this shape");
                Value::Null
            }
            (_, Some(rule)) => self.apply(rule, value, beside).unwrap_or_else(|why| {
                refuse(report, path, &why);
                Value::Null
            }),
        }
    }

    fn apply(&self, rule: &ImportRule, value: &Value, beside: &Map<String, Value>) -> Result<Value, String> {
        let text = || value.as_str().ok_or_else(|| format!("{value} is not text"));
        let renamed = |kind| match text()? {
            "" => Ok(value.clone()),
            name if !dns_subdomain(name).is_empty() => {
                Err(format!("{value} is not the name of an object in this namespace"))
            }
            name => Ok(Source::new(kind, self.namespace, name, "").host_name(self.tenant).as_str().into()),
        };
        match rule {
            ImportRule::Pass | ImportRule::SecretLabels | ImportRule::SecretAnnotations => {}
            ImportRule::OneOf(choices) if choices.contains(value) => {}
            ImportRule::OneOf(choices) => return Err(format!("{value} is not among {}", Value::from(choices.clone()))),
            ImportRule::Allowed(set) => self.require_allowed(set, text()?)?,
            ImportRule::AllowedObject(set) => {
                let namespace = beside.get("namespace").and_then(Value::as_str).unwrap_or_default();
                self.require_allowed(set, &format!("{namespace}/{}", text()?))?;
            }
            // A host object's name does not depend on its kind.
            ImportRule::Rename | ImportRule::ReadsSecret | ImportRule::ReadsConfigMap => return renamed(Kind::Secret),
            ImportRule::MakesSecret => return renamed(Kind::MadeSecret),
            ImportRule::Account => {
                let mapped = self.settings.host_account(self.tenant.name, self.namespace, text()?);
                let unmapped = || format!("the service account {value} is not mapped to one of the host's");
                return mapped.map(Value::from).ok_or_else(unmapped);
            }
            ImportRule::OwnOrLocalName if is_local(text()?) => {}
            ImportRule::OwnName if is_local(text()?) => {
                return Err(format!("{value} is a name within a cluster, and so is not the tenant's alone"));
            }
            ImportRule::RoutedName | ImportRule::OwnName | ImportRule::OwnOrLocalName => {
                ingress_names::require_given(self.isolation, &HostPattern::try_from(text()?.to_owned())?)?;
            }
        }
        Ok(value.clone())
    }

    fn require_allowed(&self, set: &str, value: &str) -> Result<(), String> {
        let allowed = self.settings.imports.allowed(set, self.tenant.name);
        if allowed.iter().any(|own| own == value) {
            return Ok(());
        }
        Err(format!("{value:?} is not among the allowed {set}: [{}]", allowed.join(", ")))
    }
}

#[cfg(test)]
mod tests;
