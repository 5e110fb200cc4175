//! Finding which parts of a pod break a rule, and naming them.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use k8s_openapi::api::core::v1::{Container, PodSecurityContext, SecurityContext};

use super::check::{Pod, Violation};

/// Displays as `pod and containers "a", "b"`.
pub struct Culprits<'a> {
    pub pod: bool,
    pub containers: Vec<&'a str>,
    /// What they should not have set.
    pub values: BTreeSet<String>,
}

impl Pod<'_> {
    /// The containers for which `offences` gives any values.
    pub fn containers_with<I: IntoIterator<Item = String>>(&self, offences: impl Fn(&Container) -> I) -> Culprits<'_> {
        let mut culprits = Culprits { pod: false, containers: Vec::new(), values: BTreeSet::new() };
        for container in &self.containers {
            let mut values = offences(container).into_iter().peekable();
            if values.peek().is_some() {
                culprits.containers.push(&container.name);
                culprits.values.extend(values);
            }
        }
        culprits
    }

    /// The containers whose security context, which is empty if they have none, `offends`.
    pub fn containers_where(&self, offends: impl Fn(&SecurityContext) -> bool) -> Culprits<'_> {
        let none = SecurityContext::default();
        self.containers_with(|container| {
            offends(container.security_context.as_ref().unwrap_or(&none)).then(String::new)
        })
    }

    /// The pod and the containers that set a field which both have to an offending value.
    pub fn setters<T: ?Sized, I: IntoIterator<Item = String>>(
        &self,
        of_pod: fn(&PodSecurityContext) -> Option<&T>,
        of_container: fn(&SecurityContext) -> Option<&T>,
        offences: impl Fn(&T) -> I,
    ) -> Culprits<'_> {
        let judge = |field: Option<&T>| field.into_iter().flat_map(&offences).collect::<Vec<_>>();
        let mut culprits =
            self.containers_with(|container| judge(container.security_context.as_ref().and_then(of_container)));
        let own = judge(self.spec.security_context.as_ref().and_then(of_pod));
        culprits.pod = !own.is_empty();
        culprits.values.extend(own);
        culprits
    }
}

impl Culprits<'_> {
    pub fn is_empty(&self) -> bool {
        !self.pod && self.containers.is_empty()
    }

    /// A violation whose detail is these culprits and then `deed`, if there are any.
    pub fn accuse(&self, reason: &'static str, deed: impl Display) -> Option<Violation> {
        (!self.is_empty()).then(|| Violation { reason, detail: format!("{self} {deed}") })
    }
}

impl Display for Culprits<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.pod, &self.containers[..]) {
            (false, []) => Ok(()),
            (true, []) => f.write_str("pod"),
            (true, containers) => write!(f, "pod and {}", named("container", containers)),
            (false, containers) => f.write_str(&named("container", containers)),
        }
    }
}

pub fn quoted(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| format!("\"{item}\"")).collect::<Vec<_>>().join(", ")
}

pub fn plural(noun: &str, count: usize) -> String {
    if count == 1 { noun.to_owned() } else { format!("{noun}s") }
}

/// Such as `volumes "a", "b"`.
pub fn named(noun: &str, items: impl IntoIterator<Item: Display, IntoIter: ExactSizeIterator>) -> String {
    let items = items.into_iter();
    format!("{} {}", plural(noun, items.len()), quoted(items))
}

/// The verb for that many subjects.
pub fn uses(count: usize) -> &'static str {
    if count == 1 { "uses" } else { "use" }
}
