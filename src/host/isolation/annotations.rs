//! Annotations that are meant for one of the host's controllers. Many of them narrow who can reach an object, so none is
//! left off in silence: it goes down, or the write is refused.

use std::sync::Arc;

use serde_json::Value;

use super::metadata;
use crate::controllers::events::Recorder;
use crate::host::copies::Copy;
use crate::host::ingress_class;
use crate::host::kind::Kind;
use crate::host::translate::{self, Context, refuse};
use crate::kinds::defaults;
use crate::schema::field::{Path, Report};
use crate::status::Result;
use crate::store::Object;

/// Those of ingress and load balancer controllers. Each stands for its subdomains too.
const DOMAINS: &str = "ingress.kubernetes.io service.kubernetes.io service.beta.kubernetes.io ingress.gcp.kubernetes.io \
    nginx.org nginx.com f5.com traefik.io haproxy.org haproxy.com haproxy-ingress.github.io konghq.com projectcontour.io \
    ingress.cilium.io service.cilium.io lbipam.cilium.io io.cilium apisix.apache.org getambassador.io higress.io \
    ingress.pomerium.io zalando.org route.openshift.io router.openshift.io ingress.citrix.com service.citrix.com \
    ako.vmware.com bunkerweb.io tailscale.com ngrok.com metallb.io metallb.universe.tf kube-vip.io purelb.io loxilb.io \
    lb.kubesphere.io cloud.google.com networking.gke.io kubernetes.azure.com networking.azure.io oraclecloud.com \
    loadbalancer.openstack.org load-balancer.hetzner.cloud kubernetes.digitalocean.com kubernetes.civo.com \
    loadbalancer.ovhcloud.com ingress.bluemix.net service.k8s.alibaba cloud.tencent.com \
    yandex.cloud alb.yc.io lb.stackit.cloud svccontroller.k3s.cattle.io";
/// And those whose domain has other uses.
const PREFIXES: [&str; 3] = ["kubernetes.io/ingress.", "kubernetes.io/elb.", "projectcalico.org/loadBalancerIPs"];
/// They give a pod further networks or a chosen address, and a claim's volume its node.
const OF_PODS: [&str; 4] = [
    "k8s.v1.cni.cncf.io/networks",
    "v1.multus-cni.io/",
    "cni.projectcalico.org/ipAddrs",
    "cni.projectcalico.org/ipv4pools",
];
const OF_CLAIMS: [&str; 1] = ["volume.kubernetes.io/selected-node"];

/// These go down by default. They keep a load balancer off the internet, or bear on the tenant's own traffic alone.
const HARMLESS: [&str; 23] = [
    "alb.ingress.kubernetes.io/scheme",
    "appgw.ingress.kubernetes.io/use-private-ip",
    "cloud.google.com/load-balancer-type",
    "kubernetes.io/egress-bandwidth",
    "kubernetes.io/ingress-bandwidth",
    "load-balancer.hetzner.cloud/disable-public-network",
    "networking.gke.io/load-balancer-type",
    "oci-network-load-balancer.oraclecloud.com/internal",
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type",
    "service.beta.kubernetes.io/aws-load-balancer-internal",
    "service.beta.kubernetes.io/aws-load-balancer-scheme",
    "service.beta.kubernetes.io/azure-load-balancer-internal",
    "service.beta.kubernetes.io/cce-load-balancer-internal-vpc",
    "service.beta.kubernetes.io/do-loadbalancer-network",
    "service.beta.kubernetes.io/load-balancer-source-ranges",
    "service.beta.kubernetes.io/oci-load-balancer-internal",
    "service.beta.kubernetes.io/openstack-internal-load-balancer",
    "service.beta.kubernetes.io/scw-loadbalancer-private",
    "service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type",
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
    "lb.stackit.cloud/internal-lb",
    "yandex.cloud/load-balancer-type",
];

/// The translation of an Ingress passes or refuses these itself.
fn is_translated(key: &str) -> bool {
    key.starts_with("nginx.ingress.kubernetes.io/") || key == ingress_class::ANNOTATION
}

pub fn is_harmless(key: &str) -> bool {
    HARMLESS.contains(&key)
}

fn is_for_a_controller(context: &Context, key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_within = |known: &str| domain.strip_suffix(known).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    DOMAINS.split_whitespace().any(is_within)
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || context.settings.controller_annotations.iter().any(|pattern| pattern.matches(key))
}

/// The annotations of an object that are meant for the host and may not go there.
fn withheld<'a>(context: &Context, kind: Kind, object: &'a Value) -> Vec<(&'a String, &'a Value)> {
    let is_for_host = |key: &str| match kind {
        Kind::Ingress => !is_translated(key) && is_for_a_controller(context, key),
        Kind::Service => defaults::text(object, "spec.type") == "LoadBalancer" && is_for_a_controller(context, key),
        Kind::Pod => OF_PODS.iter().any(|prefix| key.starts_with(prefix)),
        Kind::Claim => OF_CLAIMS.contains(&key),
        _ => false,
    };
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    all.filter(|(key, _)| is_for_host(key) && !metadata::passes_annotation(&context.isolation, key)).collect()
}

impl Copy<'_> {
    fn refuse_annotations<'a>(&self, keys: impl Iterator<Item = &'a String>) -> Result<()> {
        let mut report = Report::default();
        for key in keys {
            let why =
                "it is meant for a controller of the host's, and the operator has not put it in isolation.annotations";
            refuse(&mut report, &Path::new("metadata.annotations").key(key), why);
        }
        translate::conclude(self.source, &report)
    }

    /// Refuses what a write adds. `old` is the object before it, if that is on the host.
    pub fn check_annotations(&self, new: &Value, old: Option<&Value>) -> Result<()> {
        let (context, kind) = (self.context()?, self.source.kind);
        let before = old.map(|old| withheld(&context, kind, old)).unwrap_or_default();
        self.refuse_annotations(
            withheld(&context, kind, new).into_iter().filter(|own| !before.contains(own)).map(|(key, _)| key),
        )
    }

    /// For an object that was stored with such annotations. A copy that never had them goes on serving. Otherwise losing
    /// them could open it, so an Ingress is refused, and a Service, which must keep its addresses, keeps what it has.
    pub async fn guard_withheld(&self, object: &Value, wanted: &mut Value) -> Result<()> {
        let withheld = withheld(&self.context()?, self.source.kind, object);
        if withheld.is_empty() || !matches!(self.source.kind, Kind::Ingress | Kind::Service) {
            return Ok(());
        }
        let live = self.live().await?;
        let passed = live.as_ref().map(|live| metadata::passed(live, "annotations"));
        let lost =
            withheld.into_iter().map(|(key, _)| key).filter(|key| passed.as_ref().is_none_or(|own| own.contains(key)));
        match (self.source.kind, &live) {
            (Kind::Ingress, _) => return self.refuse_annotations(lost),
            (_, Some(live)) => lost.for_each(|key| metadata::keep_annotation(live, key, wanted)),
            _ => {}
        }
        Ok(())
    }

    /// Tells of the annotations that a stored object's copy lacks, or has left empty because the value is not allowed.
    pub async fn report_withheld(&self, object: &Arc<Object>, value: &Value, live: &Value) -> Result<()> {
        let unlisted = withheld(&self.context()?, self.source.kind, value).into_iter();
        let unlisted = unlisted.map(|(key, _)| format!("{key} is not in isolation.annotations"));
        let all = value["metadata"]["annotations"].as_object().into_iter().flatten();
        let emptied = all.filter(|(key, own)| *own != "" && live["metadata"]["annotations"][key] == "");
        let causes: Vec<_> =
            unlisted.chain(emptied.map(|(key, _)| format!("{key} has a value that is not allowed"))).collect();
        if !causes.is_empty() {
            let message = format!("Not sent to the host: {}", causes.join("; "));
            Recorder::new(self.cluster, "lodger").warning(object, "AnnotationsWithheld", message).await;
        }
        Ok(())
    }
}
