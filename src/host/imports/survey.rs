//! Finds out, once for all tenants, which imports the host has, with what schema, and whether Lodger may use them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::schema::Published;
use super::{Declaration, Importer};
use crate::api::Follower;
use crate::controllers::Runner;
use crate::host::Host;
use crate::host::client::{Answer, HostClient};
use crate::host::kind::Api;
use crate::host::rights::Rights;
use crate::host::translate::values_at;
use crate::kinds::defaults;
use crate::status::{Result, Status};

/// OpenAPI cannot be watched. Its index is small, and names each document by its hash.
const INTERVAL: Duration = Duration::from_secs(5);
/// For what the index does not show: short names, and rights other than those that the watch uses.
const THOROUGH_INTERVAL: Duration = Duration::from_secs(600);

/// What is known of each import, by resource. One is absent until the host has first answered.
#[derive(Default)]
pub struct Survey(BTreeMap<&'static str, Finding>);

#[derive(Clone, PartialEq)]
struct Finding {
    /// Where its OpenAPI document was.
    url: String,
    published: Result<Arc<Published>, String>,
    missing_rights: Option<String>,
}

impl Finding {
    fn problem(&self) -> Option<&String> {
        self.published.as_ref().err().or(self.missing_rights.as_ref())
    }
}

/// The host's entry for a resource in discovery, if it serves it.
pub async fn listing(client: &HostClient, api: Api) -> Answer<Option<Value>> {
    // A 404 would prove nothing, as a proxy can give one.
    let groups = client.get("/apis").await?.unwrap_or_default();
    if !values_at(&groups, "groups.versions.groupVersion").contains(&&api.api_version().into()) {
        return Ok(None);
    }
    let listed = client.get(&format!("/apis/{}", api.api_version())).await?.unwrap_or_default();
    Ok(values_at(&listed, "resources").into_iter().find(|resource| resource["name"] == api.plural()).cloned())
}

/// Why a resource with this [`listing`] cannot be imported.
pub fn lack(api: Api, listed: Option<&Value>) -> Option<String> {
    match listed {
        None => Some(format!("the host does not serve it in version {}", api.version)),
        Some(listed) if listed["kind"] != api.kind => Some(format!("its kind is {}, not {}", listed["kind"], api.kind)),
        Some(listed) if listed["namespaced"] != true => Some("it has no namespace".to_owned()),
        Some(_) => None,
    }
}

impl Host {
    /// What keeps these imports from working, a line each. Nothing while the host has yet to say.
    pub fn import_problems(&self, resources: &[&str]) -> Option<Vec<String>> {
        let (survey, mut problems) = (self.survey.borrow(), Vec::new());
        for resource in resources {
            let problem = match self.settings.imports.find(resource) {
                Some(_) => survey.0.get(resource)?.problem().map(String::as_str),
                None => Some("the config does not declare it"),
            };
            problems.extend(problem.map(|problem| format!("{resource}: {problem}")));
        }
        Some(problems)
    }

    /// Changes when [`Self::import_problems`] may have.
    pub fn import_news(&self) -> watch::Receiver<Survey> {
        self.survey.subscribe()
    }

    pub(super) fn published(&self, resource: &str) -> Option<Arc<Published>> {
        self.survey.borrow().0.get(resource)?.published.clone().ok()
    }

    /// The host's schema of a resource that can be written there.
    pub(super) fn require_fit(&self, resource: &str) -> Result<Arc<Published>> {
        let unfit = |why: &str| Status::unavailable(format_args!("{resource} cannot be imported: {why}"));
        match self.survey.borrow().0.get(resource) {
            None => Err(unfit("the host has not answered yet").retry_after(1)),
            Some(Finding { published: Ok(published), missing_rights: None, .. }) => Ok(published.clone()),
            Some(finding) => Err(unfit(finding.problem().map_or("", String::as_str))),
        }
    }

    /// In an outage, what was last found stands.
    pub(in crate::host) async fn keep_surveying(self: Arc<Self>, importer: Arc<Runner<Importer>>) {
        let mut thorough_at = Instant::now() + THOROUGH_INTERVAL;
        while !self.settings.imports.all().is_empty() {
            let is_thorough = Instant::now() >= thorough_at;
            if is_thorough {
                thorough_at = Instant::now() + THOROUGH_INTERVAL;
            }
            let findings = self.survey_all(is_thorough).await.unwrap_or_else(|error| {
                tracing::debug!("cannot read the host's OpenAPI: {error}");
                BTreeMap::new()
            });
            if self.survey.send_if_modified(|survey| survey.take_in(findings)) {
                let tenants = self.directory.tenants().into_iter();
                tenants.filter(|own| !own.settings.load().imports.is_empty()).for_each(|own| importer.opened(&own));
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn survey_all(&self, is_thorough: bool) -> Answer<BTreeMap<&'static str, Finding>> {
        let index = match self.client.get("/openapi/v3").await {
            Err(refusal) if refusal.code().is_some() => {
                let published = Err(format!("the host's /openapi/v3 cannot be read: {refusal}"));
                let finding = Finding { url: String::new(), published, missing_rights: None };
                return Ok(self.settings.imports.apis().map(|api| (api.storage, finding.clone())).collect());
            }
            index => index?.unwrap_or_default(),
        };
        let (mut findings, mut documents) = (BTreeMap::new(), HashMap::new());
        for declaration in self.settings.imports.all() {
            let api = *declaration.api;
            let url = defaults::text(&index["paths"][format!("apis/{}", api.api_version())], "serverRelativeURL");
            let known =
                self.survey.borrow().0.get(api.storage).filter(|known| known.url == url && !is_thorough).cloned();
            let is_watched = match self.cache(api) {
                Ok(cache) => cache.is_current().await,
                Err(_) => false,
            };
            if is_watched && known.as_ref().is_some_and(|known| known.problem().is_none()) {
                continue;
            }
            let published = known.and_then(|known| known.published.ok());
            match self.examine(declaration, url, published, &mut documents).await {
                Ok(finding) => drop(findings.insert(api.storage, finding)),
                Err(error) => tracing::debug!("cannot examine the host's {}: {error}", api.storage),
            }
        }
        Ok(findings)
    }

    /// `documents` holds those that this round has fetched, by URL.
    async fn examine(
        &self,
        declaration: &Declaration,
        url: &str,
        known: Option<Arc<Published>>,
        documents: &mut HashMap<String, Value>,
    ) -> Answer<Finding> {
        let api = *declaration.api;
        let published = match known {
            Some(known) => Ok(known),
            None => {
                let listed = listing(&self.client, api).await?;
                let lack = lack(api, listed.as_ref());
                if lack.is_none() && url.starts_with("/openapi/v3/") && !documents.contains_key(url) {
                    documents.insert(url.to_owned(), self.client.get(url).await?.unwrap_or_default());
                }
                let document = documents.get(url).unwrap_or(&Value::Null);
                lack.map_or_else(|| Published::read(declaration, &listed.unwrap_or_default(), document), Err)
                    .map(Arc::new)
            }
        };
        let missing_rights = match published {
            Ok(_) => Rights::missing_for_import(&self.client, self.shared_namespace.as_deref(), api).await?,
            Err(_) => None,
        };
        Ok(Finding { url: url.to_owned(), published, missing_rights })
    }
}

impl Survey {
    /// Returns whether anything is new.
    fn take_in(&mut self, mut findings: BTreeMap<&'static str, Finding>) -> bool {
        findings.retain(|resource, finding| self.0.get(resource) != Some(finding));
        for (resource, finding) in &findings {
            let before = self.0.get(resource).and_then(Finding::problem);
            if let Some(problem) = finding.problem().filter(|problem| Some(*problem) != before) {
                tracing::warn!("{resource} cannot be imported: {problem}");
            }
        }
        let is_new = !findings.is_empty();
        self.0.extend(findings);
        is_new
    }
}
