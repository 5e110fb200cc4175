//! ValidatingAdmissionPolicies and their bindings.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{ParamKind, ValidatingAdmissionPolicySpec, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::cel::{Activation, Expression, Inputs, LazyPrograms, Programs, Sources};
use super::matching::{Matcher, ParsedSelector};
use super::review::Review;
use crate::cluster::Resource;
use crate::cluster::blocking_pool::run_blocking;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::view;
use crate::schema::cel::CostBudget;
use crate::status::{Result, Status, Subject};
use crate::store::{Key, Object, Store};

pub const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";
pub const BINDINGS: &str = "validatingadmissionpolicybindings.admissionregistration.k8s.io";
const MAX_MESSAGE_BYTES: usize = 5 * 1024;

type Spec<T> = view::Object<T, serde::de::IgnoredAny>;

/// A policy, with the bindings that put it to use.
pub struct BoundPolicy {
    policy: Arc<Policy>,
    bindings: Vec<(String, Binding)>,
}

struct Policy {
    name: String,
    matcher: Matcher,
    param_kind: Option<ParamKind>,
    fails_closed: bool,
    programs: LazyPrograms,
    checks: Vec<Check>,
}

/// What a validation says when it fails.
struct Check {
    message: String,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Binding {
    policy_name: String,
    param_ref: Option<ParamRef>,
    match_resources: Matcher,
    validation_actions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParamRef {
    name: String,
    namespace: String,
    selector: ParsedSelector,
    parameter_not_found_action: String,
}

/// A policy's reason to deny a request.
struct Denial {
    message: String,
    reason: String,
}

impl Denial {
    fn fault(message: String) -> Self {
        Self { message, reason: String::new() }
    }
}

impl BoundPolicy {
    pub fn all(store: &Store) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for object in store.peek_all(BINDINGS, "") {
            let Ok(Spec::<Binding> { spec: binding, .. }) = object.view() else { continue };
            let policy = store.peek(&Key::new(POLICIES, "", &binding.policy_name));
            let read = |policy: &Object| run_blocking(|| Policy::read(policy));
            let Some(policy) = policy.and_then(|policy| (*policy.memo(read)).clone()) else { continue };
            let binding = (object.name().to_owned(), binding);
            match all.binary_search_by(|bound| bound.policy.name.cmp(&policy.name)) {
                Ok(at) => all[at].bindings.push(binding),
                Err(at) => all.insert(at, Self { policy, bindings: vec![binding] }),
            }
        }
        all
    }
}

impl Policy {
    fn read(object: &Object) -> Option<Arc<Self>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Constraints {
            match_constraints: Matcher,
        }
        let spec = object.view::<Spec<ValidatingAdmissionPolicySpec>>().ok()?.spec;
        let validations = spec.validations.items().iter();
        let sources = Sources {
            has_params: Some(spec.param_kind.is_some()),
            variables: spec.variables.items().iter().map(|own| (own.name.clone(), own.expression.clone())).collect(),
            conditions: spec.match_conditions.items().iter().map(|own| own.expression.clone()).collect(),
            validations: (validations.clone())
                .map(|own| (own.expression.clone(), own.message_expression.given().map(String::from)))
                .collect(),
        };
        let check = |own: &Validation| Check {
            message: own.message.text().trim().to_owned(),
            reason: own.reason.text().to_owned(),
        };
        Some(Arc::new(Self {
            name: object.name().to_owned(),
            matcher: object.view::<Spec<Constraints>>().ok()?.spec.match_constraints,
            fails_closed: spec.failure_policy.text() != "Ignore",
            programs: LazyPrograms::new(sources),
            checks: validations.map(check).collect(),
            param_kind: spec.param_kind,
        }))
    }

    fn judge(&self, programs: &Programs, inputs: &Inputs, params: &Value) -> Vec<Denial> {
        let failed = |fault| self.fails_closed.then(|| Denial::fault(fault));
        match inputs.meet(&programs.conditions, params, &programs.variables) {
            Ok(true) => inputs.scope(params, &programs.variables, CostBudget::RULES, |scope| {
                let checks = self.checks.iter().zip(&programs.validations);
                let verdicts = checks.map(|(check, (test, message))| check.judge(test, message.as_ref(), scope));
                verdicts.filter_map(|verdict| verdict.unwrap_or_else(failed)).collect()
            }),
            Ok(false) => Vec::new(),
            Err(fault) => failed(fault).into_iter().collect(),
        }
    }

    fn param_resource(&self, review: &Review) -> Result<Option<Arc<Resource>>, String> {
        let Some(kind) = &self.param_kind else { return Ok(None) };
        let (api_version, kind, catalog) =
            (kind.api_version.text(), kind.kind.text(), review.context.cluster.catalog());
        let found = catalog.resources().iter().find(|own| own.api_version == api_version && own.info.kind == kind);
        let group = if api_version.contains('/') { "" } else { "/" };
        let missing =
            || format!("failed to find resource referenced by paramKind: '{group}{api_version}, Kind={kind}'");
        found.cloned().map(Some).ok_or_else(missing)
    }

    fn refusal(&self, review: &Review, binding: Option<&str>, Denial { message, reason }: Denial) -> Status {
        let binding = binding.map(|name| format!(" with binding '{name}'")).unwrap_or_default();
        let why = format!("ValidatingAdmissionPolicy '{}'{binding} denied request: {message}", self.name);
        let (code, reason) = match reason.as_str() {
            "Forbidden" => (403, reason),
            "RequestEntityTooLarge" => (413, reason),
            _ => (422, "Invalid".to_owned()),
        };
        let resource = review.context.resource;
        let subject = Subject { group: &resource.group, kind: &resource.info.plural, name: review.key.name() };
        let mut status = Status::forbidden(subject, &why).with_cause("", &why, "");
        (status.code, status.reason) = (code, reason);
        status
    }
}

impl Check {
    fn judge(
        &self,
        test: &Expression,
        message: Option<&Expression>,
        scope: &Activation,
    ) -> Result<Option<Denial>, String> {
        if scope.test(test)? {
            return Ok(None);
        }
        let computed = message.and_then(|own| scope.text(own).ok()?);
        let message = match computed.as_deref().map(str::trim) {
            Some(text) if (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n') => text.to_owned(),
            _ if self.message.is_empty() => format!("failed expression: {}", test.source),
            _ => self.message.clone(),
        };
        Ok(Some(Denial { message, reason: self.reason.clone() }))
    }
}

impl Binding {
    /// Returns the params, for each of which the policy is evaluated once. There are none if the request does not
    /// match.
    async fn params(&self, review: &Review<'_>, object: &Value, kind: Option<&Resource>) -> Result<Vec<Value>> {
        if !self.match_resources.narrows_to(review, object)? {
            return Ok(Vec::new());
        }
        let (Some(kind), Some(wanted)) = (kind, &self.param_ref) else { return Ok(vec![Value::Null]) };
        let refuse = |why| Err(Status::bad_request(why));
        let namespace = match (kind.info.namespaced, wanted.namespace.as_str(), review.namespace()) {
            (true, "", "") => {
                return refuse(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources",
                );
            }
            (true, "", namespace) | (true, namespace, _) | (false, namespace @ "", _) => namespace,
            (false, ..) => return refuse("paramRef.namespace must not be provided for a cluster-scoped `paramKind`"),
        };
        let cluster = review.context.cluster;
        let mut found = match wanted.name.as_str() {
            "" => cluster.store.list(&kind.storage, namespace),
            name => cluster.store.get(&kind.key(namespace, name)).into_iter().collect(),
        };
        found.retain(|param| wanted.selector.0.matches(&param.meta().labels));
        if found.is_empty() && wanted.parameter_not_found_action == "Deny" {
            return refuse("no params found for policy binding with `Deny` parameterNotFoundAction");
        }
        kind.load(cluster, found).await?.iter().map(|param| kind.served(param)).collect()
    }

    fn does(&self, action: &str) -> bool {
        self.validation_actions.iter().any(|own| own == action)
    }
}

/// Every policy is evaluated, for its warnings, and the first denial is the answer.
pub async fn validate(all: &[BoundPolicy], review: &Review<'_>, object: &Value) -> Result<()> {
    // Policies and bindings are exempt, so that no policy can prevent its own repair.
    if [POLICIES, BINDINGS].contains(&review.key.resource()) {
        return Ok(());
    }
    let mut verdict = Ok(());
    for bound in all {
        verdict = verdict.and(bound.validate(review, object).await);
    }
    verdict
}

impl BoundPolicy {
    async fn validate(&self, review: &Review<'_>, object: &Value) -> Result<()> {
        let policy = &self.policy;
        let misconfigured = |binding: Option<&str>, fault: String| {
            let what = if binding.is_some() { "binding" } else { "policy" };
            let objection = Denial::fault(format!("failed to configure {what}: {fault}"));
            if policy.fails_closed { Err(policy.refusal(review, binding, objection)) } else { Ok(()) }
        };
        let (version, param_kind) = match policy.matcher.version(review, object) {
            Ok(None) => return Ok(()),
            Ok(Some(version)) => match policy.param_resource(review) {
                Ok(param_kind) => (version, param_kind),
                Err(fault) => return misconfigured(None, fault),
            },
            Err(status) => return misconfigured(None, status.to_string()),
        };
        let mut verdict = Ok(());
        for (name, binding) in &self.bindings {
            let judged = match binding.params(review, object, param_kind.as_deref()).await {
                Ok(params) if params.is_empty() => continue,
                Ok(params) => {
                    // A lack of memory is no fault of the policy's, so its failure policy does not excuse the request.
                    let programs = policy.programs.get(review.context.cluster).await?;
                    self.objections(review, object, &version, &programs, params).await
                }
                Err(status) => Err(status),
            };
            let objections = judged.unwrap_or_else(|status| {
                verdict = verdict.clone().and(misconfigured(Some(name), status.to_string()));
                Vec::new()
            });
            if binding.does("Warn") {
                let start =
                    format!("Validation failed for ValidatingAdmissionPolicy '{}' with binding '{name}'", policy.name);
                review
                    .context
                    .warnings
                    .add(objections.iter().map(|objection| format!("{start}: {}", objection.message)));
            }
            if let Some(first) = objections.into_iter().next().filter(|_| binding.does("Deny")) {
                verdict = verdict.and(Err(policy.refusal(review, Some(name), first)));
            }
        }
        verdict
    }

    async fn objections(
        &self,
        review: &Review<'_>,
        object: &Value,
        version: &Resource,
        programs: &Arc<Programs>,
        params: Vec<Value>,
    ) -> Result<Vec<Denial>> {
        let mut inputs = Inputs::new(review, review.in_version(object, version).await?);
        if let Some(namespace) = review.context.cluster.store.get(&Key::new("namespaces", "", review.key.namespace())) {
            inputs.namespace = namespace.view()?;
        }
        let mut objections = Vec::new();
        // One at a time, so that the work ends soon after its request does.
        for params in params {
            let (policy, programs) = (self.policy.clone(), programs.clone());
            let (found, used) =
                inputs.run_blocking(move |inputs| (policy.judge(&programs, &inputs, &params), inputs)).await?;
            objections.extend(found);
            inputs = used;
        }
        Ok(objections)
    }
}
