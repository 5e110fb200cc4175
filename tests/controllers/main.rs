//! Scenarios for the controllers. Most are played both on a tenant and on a real cluster with
//! kube-controller-manager, and must come out the same.

mod access;
mod always_pull;
mod garbage;
mod namespaces;
mod quota;
mod stage;
mod storage;
