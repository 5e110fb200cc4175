//! The generated tables, and what is built on them, compared with a real kube-apiserver.

mod difference;
mod openapi;
mod sample;
mod wire;
