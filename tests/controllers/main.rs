//! Scenarios for the controllers. Most are played both on a tenant and on a real cluster with
//! kube-controller-manager, and must come out the same.

mod access;
mod always_pull;
mod autoscalers;
mod bounds;
mod budgets;
mod crashes;
mod custom_resources;
mod daemon_sets;
mod deployments;
mod endpoints;
mod ephemeral;
mod garbage;
mod golden;
mod jobs;
mod kubelet;
mod namespaces;
mod nodes;
mod policies;
mod quota;
mod replica_sets;
mod scheduler;
mod simulation;
mod stage;
mod stateful_sets;
mod storage;
