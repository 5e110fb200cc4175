//! What makes each kind different from the others: one [`Strategy`] a kind. No I/O and no tenants.

pub mod address;
pub mod autoscaler;
mod checks;
pub mod claim;
mod config_map;
mod decode;
pub mod defaults;
mod endpoints;
pub mod event;
mod lease;
pub mod metadata;
pub mod namespace;
pub mod node_selector;
pub mod optional;
mod plain;
pub mod pod;
mod rbac;
pub mod resource_name;
pub mod scale;
pub mod schedule;
mod secret;
pub mod service;
mod service_account;
mod strategy;
pub mod table;
pub mod view;
pub mod volume_driver;
pub mod workload;

pub use crate::schema::names;
pub use strategy::{Column, Kind, Policy, Propagation, SelectableField, Strategy, Subresource, Write};

/// The strategy of a kind that has no rules of its own, and no columns but its name and time of creation.
pub static PLAIN: &dyn Strategy = &plain::Plain;

/// The group, version, kind and strategy of every built-in kind that is stored.
static KINDS: &[(&str, &str, &str, &dyn Strategy)] = &[
    ("", "v1", "ConfigMap", &config_map::ConfigMaps),
    ("", "v1", "Endpoints", &endpoints::Endpoints),
    ("", "v1", "Event", &event::CoreEvents),
    ("", "v1", "Namespace", &namespace::Namespaces),
    ("", "v1", "PersistentVolumeClaim", &claim::Claims),
    ("", "v1", "Secret", &secret::Secrets),
    ("", "v1", "Service", &service::Services),
    ("", "v1", "ServiceAccount", &service_account::ServiceAccounts),
    ("coordination.k8s.io", "v1", "Lease", &lease::Leases),
    ("events.k8s.io", "v1", "Event", &event::Events),
    ("rbac.authorization.k8s.io", "v1", "ClusterRole", &rbac::Roles),
    ("rbac.authorization.k8s.io", "v1", "ClusterRoleBinding", &rbac::Bindings),
    ("rbac.authorization.k8s.io", "v1", "Role", &rbac::Roles),
    ("rbac.authorization.k8s.io", "v1", "RoleBinding", &rbac::Bindings),
    ("", "v1", "Pod", &pod::Pods),
    ("", "v1", "PodTemplate", &workload::pod_template::PodTemplates),
    ("", "v1", "ReplicationController", &workload::replication_controller::ReplicationControllers),
    ("apps", "v1", "ControllerRevision", &workload::controller_revision::ControllerRevisions),
    ("apps", "v1", "DaemonSet", &workload::daemon_set::DaemonSets),
    ("apps", "v1", "Deployment", &workload::deployment::Deployments),
    ("apps", "v1", "ReplicaSet", &workload::replica_set::ReplicaSets),
    ("apps", "v1", "StatefulSet", &workload::stateful_set::StatefulSets),
    ("autoscaling", "v2", "HorizontalPodAutoscaler", &autoscaler::Autoscalers),
    ("batch", "v1", "CronJob", &workload::cron_job::CronJobs),
    ("batch", "v1", "Job", &workload::job::Jobs),
    ("policy", "v1", "PodDisruptionBudget", &workload::disruption_budget::DisruptionBudgets),
];

/// The strategy of a built-in kind.
pub fn strategy(group: &str, version: &str, kind: &str) -> Option<&'static dyn Strategy> {
    KINDS.iter().find(|row| (row.2, row.1, row.0) == (kind, version, group)).map(|row| row.3)
}
