//! `authorizer` in CEL: an authorization check that an expression builds with chained calls.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::auth::rbac::{self, Access};
use crate::schema::cel::{CostBudget, Error, Extern, Result, Value};
use crate::store::Store;
use crate::unstructured;
use crate::user::User;

/// The cost of one check, as in Kubernetes, where it limits a policy to a few dozen checks.
const CHECK_COST: u64 = 350_000;

#[derive(Clone)]
pub struct AccessCheck<'a> {
    store: &'a Store,
    budget: &'a CostBudget,
    user: Arc<User>,
    path: Option<Rc<str>>,
    group: Rc<str>,
    resource: Rc<str>,
    subresource: Rc<str>,
    namespace: Rc<str>,
    name: Rc<str>,
}

impl<'a> AccessCheck<'a> {
    /// A check on the object of an `AdmissionRequest`, or an empty check if the request is null.
    pub fn about(request: &Json, store: &'a Store, user: &Arc<User>, budget: &'a CostBudget) -> Value<'a> {
        let text = |field| unstructured::text(request, field).into();
        Value::Extern(Rc::new(Self {
            store,
            budget,
            user: user.clone(),
            path: None,
            group: text("requestResource.group"),
            resource: text("requestResource.resource"),
            subresource: text("requestSubResource"),
            namespace: text("namespace"),
            name: text("name"),
        }))
    }

    fn check(&self, verb: &str) -> Result<Decision> {
        self.budget.charge(CHECK_COST)?;
        let Self { group, resource, subresource, namespace, name, .. } = self;
        let access = Access { verb, group, resource, subresource, namespace, name, path: self.path.as_deref() };
        let (allowed, reason) = rbac::explain(self.store, &self.user, &access);
        Ok(Decision { allowed, reason: reason.unwrap_or_default() })
    }
}

impl Extern for AccessCheck<'_> {
    fn call<'a>(&self, method: &str, arguments: &[Value]) -> Result<Value<'a>>
    where
        Self: 'a,
    {
        let texts: Vec<_> = arguments.iter().map(Value::as_str).collect::<Option<_>>().ok_or(Error::NoOverload)?;
        self.budget.charge(texts.iter().map(|text| text.len() as u64 / 10).sum())?;
        let mut next = self.clone();
        match (method, texts.as_slice()) {
            ("check", [verb]) => return Ok(Value::Extern(Rc::new(self.check(verb)?))),
            ("serviceAccount", [namespace, name]) => next.user = Arc::new(User::service_account(namespace, name)),
            ("path" | "resource", [text]) if text.trim().is_empty() => {
                return Err(Error::failed(format_args!("{method} must not be empty")));
            }
            ("path", &[path]) => next.path = Some(path.into()),
            ("group", &[group]) => next.group = group.into(),
            ("resource", &[resource]) => next.resource = resource.into(),
            ("subresource", &[subresource]) => next.subresource = subresource.into(),
            ("namespace", &[namespace]) => next.namespace = namespace.into(),
            ("name", &[name]) => next.name = name.into(),
            // RBAC's answers do not depend on selectors.
            ("fieldSelector" | "labelSelector", [_]) => {}
            _ => return Err(Error::NoOverload),
        }
        Ok(Value::Extern(Rc::new(next)))
    }
}

struct Decision {
    allowed: bool,
    reason: String,
}

impl Extern for Decision {
    fn call<'a>(&self, method: &str, _: &[Value]) -> Result<Value<'a>>
    where
        Self: 'a,
    {
        match method {
            "allowed" => Ok(self.allowed.into()),
            "reason" => Ok(self.reason.as_str().into()),
            "errored" => Ok(false.into()),
            "error" => Ok("".into()),
            _ => Err(Error::NoOverload),
        }
    }
}
