//! Keeps two tenants from serving the same host name.
//!
//! A name belongs to whoever has an Ingress or an imported route with it on the host, so nothing is stored, and a name
//! is free again when the last has gone. [`IngressNames`] adds only the calls that the host has not answered yet.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::networking::v1::IngressSpec;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use uuid::Uuid;

use super::{ReservationRequest, Reservations};
use crate::host::context::refuse;
use crate::host::informer::{Informer, ObjectKey};
use crate::host::kind::{Api, Kind};
use crate::host::names::TENANT_UID_LABEL;
use crate::host::settings::imports::Declaration;
use crate::host::view::{self, meta, values_at};
use crate::isolation::{HostPattern, Isolation};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::replicas::Announcement;
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status};
use crate::unstructured;

/// Their values are further names, with commas between.
const NAMING_ANNOTATIONS: [&str; 4] = [
    "nginx.ingress.kubernetes.io/server-alias",
    "haproxy-ingress.github.io/server-alias",
    "external-dns.alpha.kubernetes.io/hostname",
    "external-dns.alpha.kubernetes.io/internal-hostname",
];
/// Adds each name with `www.` put before it, or taken away.
const WWW_ANNOTATION: &str = "nginx.ingress.kubernetes.io/from-to-www-redirect";
const SOLVER_LABEL: &str = "acme.cert-manager.io/http01-solver";
/// Each name is compared with all that others hold.
pub const MOST_NAMES: usize = 500;
/// The host gives up on a request after a minute, so a call with no answer has shown by then or never will.
const LATE_CALL_TIME: Duration = Duration::from_secs(65);

/// Each name that an Ingress answers to, and the field that says so. A rule with no host answers to `*`.
fn named_in(ingress: &Value) -> Vec<(Path, Result<HostPattern, String>)> {
    let mut found = Vec::new();
    let mut add = |path: Path, name: &str| {
        found.push((path, HostPattern::try_from(if name.is_empty() { "*" } else { name }.to_owned())));
    };
    let (metadata, spec, annotations) =
        (meta(ingress), view::spec::<IngressSpec>(ingress), Path::new("metadata.annotations"));
    for (path, rule) in spec.rules.at(&Path::new("spec.rules")) {
        let name = rule.host.text();
        add(path.child("host"), name);
        if metadata.annotation(WWW_ANNOTATION).is_some_and(|value| value != "false") && !name.is_empty() {
            let other = name.strip_prefix("www.").map_or_else(|| format!("www.{name}"), String::from);
            add(annotations.key(WWW_ANNOTATION), &other);
        }
    }
    for (path, tls) in spec.tls.at(&Path::new("spec.tls")) {
        tls.hosts.at(&path.child("hosts")).for_each(|(path, name)| add(path, name));
    }
    if spec.default_backend.is_some() {
        add(Path::new("spec.defaultBackend"), "");
    }
    for key in NAMING_ANNOTATIONS {
        let names = metadata.annotation(key).unwrap_or_default().split(',').map(str::trim);
        names.filter(|name| !name.is_empty()).for_each(|name| add(annotations.key(key), name));
    }
    found
}

fn names_of(ingress: &Value) -> BTreeSet<HostPattern> {
    named_in(ingress).into_iter().filter_map(|(_, name)| name.ok()).collect()
}

/// Says why, if the operator has not given the tenant this name.
pub fn require_given(isolation: &Isolation, name: &HostPattern) -> Result<(), String> {
    if !isolation.ingress_hosts().iter().any(|given| given.covers(name)) {
        let given: Vec<_> = isolation.ingress_hosts().iter().map(ToString::to_string).collect();
        return Err(format!("{name} is not among the tenant's host names: [{}]", given.join(", ")));
    }
    if matches!(name, HostPattern::Exact(_)) || isolation.ingress_wildcards == Some(true) {
        return Ok(());
    }
    Err("it would answer to others' names; name each host, or ask for isolation.ingressWildcards".to_owned())
}

/// Holds the host's copy of an Ingress to the names that the operator has given the tenant.
pub fn confine(isolation: &Isolation, copy: &mut Value, report: &mut Report) {
    let names = named_in(copy);
    if !report.max_items(&Path::new("spec.rules"), names.len().max(values_at(copy, "spec.tls").len()), MOST_NAMES) {
        return;
    }
    for (path, name) in names {
        if let Err(why) = name.and_then(|name| require_given(isolation, &name)) {
            refuse(report, &path, &why);
        }
    }
    // A certificate for no host in particular could become the controller's default.
    let hosts: BTreeSet<_> = values_at(copy, "spec.rules.host").into_iter().filter_map(Value::as_str).collect();
    let hosts: Vec<Value> = hosts.into_iter().map(Value::from).collect();
    let is_catch_all = names_of(copy).contains(&HostPattern::Any);
    for tls in unstructured::each(copy, "spec.tls").filter(|_| !is_catch_all) {
        unstructured::set_if_zero(tls, "hosts", hosts.clone());
    }
}

/// The host's objects of a resource that holds names: Ingresses, or the routes of an import.
#[derive(Clone, Copy)]
struct Holders<'a> {
    informer: &'a Arc<Informer>,
    import: Option<&'a Declaration>,
}

/// A tenant that asks for names.
#[derive(Clone, Copy)]
struct Requester<'a> {
    tenant: Uuid,
    /// Its namespace on the host.
    host_namespace: &'a str,
    /// The names that the operator has given it.
    given: &'a [HostPattern],
}

/// The names of one object, or of one call.
struct Holding {
    /// None for the host's own.
    tenant: Option<Uuid>,
    /// The namespace of an Ingress that cert-manager has made to answer a challenge.
    solver_in: Option<String>,
    names: BTreeSet<HostPattern>,
}

#[derive(Default)]
struct NamesInUse {
    /// With the revision that each was read from.
    on_host: HashMap<(Api, ObjectKey), (u64, Holding)>,
    /// With when each lapses, once its caller has gone without an answer.
    in_flight: HashMap<u64, (Option<Instant>, Holding)>,
    calls: u64,
}

#[derive(Default)]
pub struct IngressNames(Mutex<NamesInUse>);

/// Holds names for one call. Unless it is settled, it holds them for as long as the host may yet carry the call out.
pub struct NameReservation<'a> {
    names: &'a IngressNames,
    call: u64,
    /// Holds them against other replicas.
    notice: Option<Announcement>,
}

impl NameReservation<'_> {
    pub fn settle(mut self) {
        self.notice.iter_mut().for_each(|notice| notice.lingers = Duration::ZERO);
        self.names.0.lock().in_flight.remove(&self.call);
    }
}

impl Drop for NameReservation<'_> {
    fn drop(&mut self) {
        if let Some((lapses, _)) = self.names.0.lock().in_flight.get_mut(&self.call) {
            *lapses = Some(Instant::now() + LATE_CALL_TIME);
        }
    }
}

impl NamesInUse {
    fn refresh(&mut self, Holders { informer, import }: Holders) {
        let api = informer.scope.api;
        self.on_host.retain(|(own, (namespace, name)), (read, _)| {
            *own != api || informer.revision(namespace, name) == Some(*read)
        });
        for key in informer.keys() {
            let key = (api, key);
            let (namespace, name) = &key.1;
            if !self.on_host.contains_key(&key)
                && let Some(revision) = informer.revision(namespace, name)
                && let Some(object) = informer.get(namespace, name)
            {
                let tenant = meta(&object).label(TENANT_UID_LABEL).and_then(|uid| uid.parse().ok());
                let is_solver = tenant.is_none() && meta(&object).label(SOLVER_LABEL) == Some("true");
                let solver_in = is_solver.then(|| namespace.clone());
                let names = import.map_or_else(|| names_of(&object), |import| import.held_names(&object));
                self.on_host.insert(key, (revision, Holding { tenant, solver_in, names }));
            }
        }
    }

    fn is_taken(&self, name: &HostPattern, Requester { tenant, host_namespace, given }: Requester) -> bool {
        // A solver in the tenant's host namespace is there for a certificate that a tenant has asked for.
        let on_host =
            || self.on_host.values().map(|(_, own)| own).filter(|own| own.solver_in.as_deref() != Some(host_namespace));
        // What a tenant has already stays its own when a host controller answers to it too, as for a certificate.
        if on_host().any(|holding| holding.tenant == Some(tenant) && holding.names.contains(name)) {
            return false;
        }
        let is_given = given.iter().any(|given| *given != HostPattern::Any && given.covers(name));
        let collides = |holder: Option<Uuid>, held: &HostPattern| match (held, name) {
            _ if held == name => true,
            // A catch-all gets only what nobody has named.
            (HostPattern::Any, _) | (_, HostPattern::Any) => false,
            // The operator may give away a name below a wildcard of its own.
            _ if held.covers(name) => holder.is_some() || !is_given,
            _ => name.covers(held),
        };
        let all = on_host().chain(self.in_flight.values().map(|(_, holding)| holding));
        all.filter(|holding| holding.tenant != Some(tenant))
            .any(|holding| holding.names.iter().any(|held| collides(holding.tenant, held)))
    }
}

impl IngressNames {
    /// Reserves all of `names`, or gives one that is another's.
    fn reserve(
        &self,
        holders: &[Holders],
        requester: Requester,
        names: BTreeSet<HostPattern>,
    ) -> Result<NameReservation<'_>, HostPattern> {
        let mut in_use = self.0.lock();
        in_use.in_flight.retain(|_, (lapses, _)| lapses.is_none_or(|lapses| lapses > Instant::now()));
        holders.iter().for_each(|holders| in_use.refresh(*holders));
        if let Some(taken) = names.iter().find(|name| in_use.is_taken(name, requester)) {
            return Err(taken.clone());
        }
        in_use.calls += 1;
        let call = in_use.calls;
        in_use.in_flight.insert(call, (None, Holding { tenant: Some(requester.tenant), solver_in: None, names }));
        Ok(NameReservation { names: self, call, notice: None })
    }
}

/// Reserves the names that the host's object does not have yet.
pub(super) async fn reserve_new<'a>(
    host: &'a Reservations,
    request: ReservationRequest<'_>,
    wanted: &Value,
    live: Option<&Value>,
) -> Result<Option<NameReservation<'a>>> {
    let import = host.config.settings.imports.find(request.source.kind.source());
    let names = |object| match import {
        Some(import) => import.host_names(object),
        None if request.source.kind == Kind::Ingress => names_of(object),
        None => BTreeSet::new(),
    };
    let new = &names(wanted) - &live.map(names).unwrap_or_default();
    if new.is_empty() {
        return Ok(None);
    }
    let holders = holders(host, request).await?;
    let requester = Requester {
        tenant: request.cluster.uid,
        host_namespace: request.host_namespace,
        given: request.isolation.ingress_hosts(),
    };
    let notice = tell_replicas(host, request, &holders, requester, &new).await?;
    let reserved = host.ingress_names.reserve(&holders, requester, new);
    let mut reserved = reserved.map_err(|name| taken(request, &name))?;
    reserved.notice = notice;
    reserved.notice.iter_mut().for_each(|notice| notice.lingers = LATE_CALL_TIME);
    Ok(Some(reserved))
}

/// An import that the host lacks or forbids holds up only its own objects. The names last seen in it stay taken.
async fn holders<'a>(host: &'a Reservations, request: ReservationRequest<'_>) -> Result<Vec<Holders<'a>>> {
    let mut all = vec![Holders { informer: host.informers.get(Api::INGRESSES)?, import: None }];
    for import in host.config.settings.imports.all() {
        if import.routes() {
            all.push(Holders { informer: host.informers.get(*import.api)?, import: Some(import) });
        }
    }
    for Holders { informer, import } in &all {
        if !informer.is_current().await && (import.is_none() || informer.scope.api == request.source.kind.api()) {
            return Err(Status::unavailable("the host cluster cannot say which host names are taken").retry_after(1));
        }
    }
    Ok(all)
}

/// Another replica's reservation either has a notice that is earlier than this one, or is on the host by now.
async fn tell_replicas(
    host: &Reservations,
    request: ReservationRequest<'_>,
    holders: &[Holders<'_>],
    requester: Requester<'_>,
    names: &BTreeSet<HostPattern>,
) -> Result<Option<Announcement>> {
    let Some(replicas) = &host.config.replicas else { return Ok(None) };
    let spelled: Vec<_> = names.iter().map(ToString::to_string).collect();
    let (notice, earlier) = replicas.post(&(request.cluster.uid, spelled)).await?;
    let holding = |(tenant, names): (Uuid, Vec<String>)| {
        let names = names.into_iter().filter_map(|name| HostPattern::try_from(name).ok()).collect();
        (None, Holding { tenant: Some(tenant), solver_in: None, names })
    };
    let theirs =
        NamesInUse { in_flight: (0..).zip(earlier.into_iter().map(holding)).collect(), ..NamesInUse::default() };
    if let Some(name) = names.iter().find(|name| theirs.is_taken(name, requester)) {
        return Err(taken(request, name));
    }
    for Holders { informer, import } in holders {
        if import.is_some() && !informer.is_current().await {
            continue;
        }
        let all = informer.scope.api.path(&informer.scope.namespace, "");
        let listed = host.client.get(&format!("{all}?labelSelector={TENANT_UID_LABEL}")).await?.unwrap_or_default();
        view::items(&listed).iter().for_each(|object| informer.note(object));
    }
    Ok(Some(notice))
}

fn taken(request: ReservationRequest<'_>, name: &HostPattern) -> Status {
    request.source.forbidden(format_args!("the host name {name} is taken on the shared host"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::informer::Scope;

    #[tokio::test(start_paused = true)]
    async fn a_call_with_no_answer_holds_its_names_until_the_host_has_given_up() {
        let scope = Scope { api: Api::INGRESSES, namespace: String::new(), selectors: Vec::new() };
        let (informer, names) =
            (Informer::new(scope, tokio::sync::mpsc::unbounded_channel().0), IngressNames::default());
        let claim = |tenant| {
            let name = HostPattern::Exact("shop.test".to_owned());
            names
                .reserve(
                    &[Holders { informer: &informer, import: None }],
                    Requester { tenant: Uuid::from_u128(tenant), host_namespace: "tenants", given: &[] },
                    BTreeSet::from([name]),
                )
                .ok()
        };
        let refused_by_the_host = claim(1).unwrap();
        assert!(claim(2).is_none());
        refused_by_the_host.settle();
        drop(claim(2).unwrap());
        assert!(claim(1).is_none());
        tokio::time::advance(LATE_CALL_TIME).await;
        assert!(claim(1).is_some());
    }
}
