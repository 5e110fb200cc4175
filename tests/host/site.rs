//! Lodger as it runs in production, for several tests to share: three replicas on etcd, behind HAProxy and nginx.

use std::sync::{Arc, Weak};

use lodger_harness::{Cluster, DOMAIN, Etcd, Kubeconfig, Level, Lodger, Proxy, ProxyKind};
use parking_lot::{Mutex, RwLock};
use serde_json::json;

use crate::world::{Mode, Tenant, World, least_rights, reconfigure, start};

pub struct Site {
    /// With the first replica.
    pub world: World,
    others: [Lodger; 2],
    pub haproxy: Proxy,
    pub nginx: Proxy,
    /// Each test reads it, but for one that restarts the replicas.
    pub running: RwLock<()>,
    _etcd: Etcd,
}

impl Site {
    /// It stops while no test has it, as its health checks take processor time.
    pub fn shared() -> Option<Arc<Self>> {
        static SITE: Mutex<Weak<Site>> = Mutex::new(Weak::new());
        let host = Cluster::shared(Level::Node)?;
        let mut known = SITE.lock();
        let site = known.upgrade().or_else(|| Self::start(host).map(Arc::new))?;
        *known = Arc::downgrade(&site);
        Some(site)
    }

    fn start(host: &'static Cluster) -> Option<Self> {
        let (proxies, etcd) = ([Proxy::new(ProxyKind::HaProxy)?, Proxy::new(ProxyKind::Nginx)?], Etcd::start(1, &[])?);
        let host_flags = least_rights(host, &format!("site-{:08x}", rand::random::<u32>()), Mode::Shared, &json!({}));
        // On a busy machine the defaults are too short: a lease lapses, or kube-proxy drops a replica after it has gone.
        reconfigure(&host_flags, &json!({"etcd": {"leaseSeconds": 600}, "shutdownDelaySeconds": 15, "domain": DOMAIN}));
        let flags: Vec<_> = host_flags.iter().cloned().chain(etcd.flags().into_iter().map(String::from)).collect();
        let [lodger, second, third] = [(); 3].map(|()| start(&flags));
        let [haproxy, nginx] = proxies.map(|proxy| proxy.start(&[&lodger, &second, &third]));
        let world = World { host, lodger, host_flags };
        Some(Self { world, others: [second, third], haproxy, nginx, running: RwLock::new(()), _etcd: etcd })
    }

    pub fn replicas(&self) -> [&Lodger; 3] {
        [&self.world.lodger, &self.others[0], &self.others[1]]
    }

    pub fn proxies(&self) -> [&Proxy; 2] {
        [&self.haproxy, &self.nginx]
    }
}

impl Tenant<'_> {
    /// Its administrator, by way of a proxy.
    pub fn through(&self, proxy: &Proxy) -> Kubeconfig {
        proxy.administrator(&self.world.lodger, &self.name)
    }
}
