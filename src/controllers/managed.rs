//! Turns a controller of kube-controller-manager off for the tenants that have `controllers: None`.

use std::sync::Arc;

use super::{Controller, Next};
use crate::bootstrap::ROOT_CA;
use crate::cluster::{Cluster, Controllers};
use crate::status::Result;
use crate::store::{Event, Key};

pub struct Managed<C>(pub C);

fn is_on(cluster: &Cluster) -> bool {
    cluster.settings.load().controllers != Controllers::None
}

impl<C: Controller> Controller for Managed<C> {
    const NAME: &'static str = C::NAME;
    const WORKERS: (usize, usize) = C::WORKERS;

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if is_on(cluster) {
            self.0.changed(cluster, event, wake);
        }
    }

    /// The default objects of a tenant that was created bare lack the controllers' work.
    fn created(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        match cluster.store.peek(&Key::new("configmaps", "default", ROOT_CA)) {
            Some(_) if is_on(cluster) => self.0.created(cluster, wake),
            _ => self.opened(cluster, wake),
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        if is_on(cluster) {
            self.0.opened(cluster, wake);
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        if is_on(cluster) { self.0.sync(cluster, key).await } else { Ok(Next::Never) }
    }
}
