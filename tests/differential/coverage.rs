//! Checks that every stored kind has valid and invalid cases, on create and on update.

use std::collections::HashSet;

use crate::catalog::Catalog;
use crate::wire::Reply;

/// The API version, resource, method and validity of each write that the reference has judged.
#[derive(Default)]
pub struct Coverage(HashSet<(String, String, String, bool)>);

impl Coverage {
    pub fn note(&mut self, reply: &Reply) {
        let (method, path) = &reply.request;
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (api_version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return,
        };
        if let (["namespaces", _, resource] | [resource], "POST")
        | (["namespaces", _, resource, _] | [resource, _], "PUT") = (rest, method.as_str())
            && (reply.is_success() || reply.code == 422)
        {
            self.0.insert((api_version, resource.to_string(), method.clone(), reply.is_success()));
        }
    }

    /// What is missing for the kinds in `served`.
    pub fn gaps(&self, served: &Catalog) -> Vec<String> {
        let stored = served.0.iter().filter(|resource| resource.verbs.iter().any(|verb| verb == "update"));
        let gaps = stored.filter_map(|resource| {
            let wanted = [
                ("POST", true, "a valid create"),
                ("POST", false, "an invalid create"),
                ("PUT", true, "a valid update"),
                ("PUT", false, "an invalid update"),
            ];
            let key = |method: &str, valid| (resource.api_version.clone(), resource.name.clone(), method.into(), valid);
            let missing = wanted.into_iter().filter(|(method, valid, _)| !self.0.contains(&key(method, *valid)));
            let missing = missing.map(|(.., what)| what).collect::<Vec<_>>().join(", ");
            (!missing.is_empty()).then(|| format!("{} {} lacks {missing}", resource.api_version, resource.name))
        });
        gaps.collect()
    }
}
