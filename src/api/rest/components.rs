//! Serves ComponentStatus, which is not stored. Every component is this process, so all are healthy.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;

use super::serializer::{ListMeta, Serializer};
use crate::cluster::{Authorized, Resource};
use crate::protocol::reply::Response;
use crate::status::{Result, Status};

pub const RESOURCE: &str = "componentstatuses";
const COMPONENTS: [&str; 3] = ["controller-manager", "etcd-0", "scheduler"];

pub fn serve(request: &Authorized, resource: &Arc<Resource>) -> Result<Response> {
    let serializer = Serializer::new(request, resource)?;
    let status = |name: &str| {
        let healthy = json!({"type": "Healthy", "status": "True", "message": "ok"});
        json!({"apiVersion": "v1", "kind": "ComponentStatus", "metadata": {"name": name}, "conditions": [healthy]})
    };
    match request.target().name.as_str() {
        "" => serializer.list_values(COMPONENTS.map(status).into(), &ListMeta::default()),
        name if COMPONENTS.contains(&name) => serializer.value(StatusCode::OK, status(name)),
        name => Err(Status::not_found(resource.subject(name))),
    }
}
