//! The `scale` subresource: a `Scale` stands for the object's count of replicas.

use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use crate::admission::Operation;
use crate::api::Resource;
use crate::api::reply::Response;
use crate::api::verbs::Received;
use crate::api::write::Edit;
use crate::kinds::{self, defaults};
use crate::schema::field::Report;
use crate::schema::managed;
use crate::status::{Result, Status};

impl Resource {
    fn custom_scale(&self) -> Option<&kinds::custom::Scale> {
        self.defined.as_ref()?.version.scale.as_ref()
    }

    /// Where its objects keep their count.
    pub fn replicas_field(&self) -> &str {
        self.custom_scale().map_or("spec.replicas", |custom| &custom.wanted)
    }

    pub fn scale_of(&self, object: &Value) -> Value {
        self.custom_scale().map_or_else(|| kinds::scale::read(object), |custom| custom.read(object))
    }
}

pub async fn get(received: &Received) -> Result<Response> {
    let (resource, object) = (&received.call.resource, received.call.load(&received.call.current()?).await?);
    if resource.custom_scale().is_some() && defaults::get(&object, resource.replicas_field()).is_none() {
        return Err(Status::internal(format_args!(
            "the spec replicas field \".{}\" does not exist",
            resource.replicas_field()
        )));
    }
    received.presenter.value(StatusCode::OK, resource.scale_of(&object))
}

pub async fn update(received: &Received) -> Result<Response> {
    let (call, form, edit) = (&received.call, &received.form, received.edit()?);
    let resource = &received.call.resource;
    let steps: Vec<_> = resource.replicas_field().split('.').collect();
    loop {
        let (current, now) = (call.current()?, Timestamp::now());
        let old = call.load(&current).await?;
        let mut old_scale = resource.scale_of(&old);
        if let Some(managers) = managed::to_scale(&old, &steps) {
            defaults::put(&mut old_scale, "metadata.managedFields", managers);
        }
        let mut scale = call.resolve(form, &edit, Some(&old_scale), now)?;
        let attributes = call.attributes(Operation::Update, &call.key, Some(&old_scale));
        call.mutate(form, &attributes, &mut scale).await?;
        call.check_uid(&scale, &current)?;
        call.check_revision(&scale, &current, matches!(edit, Edit::Replace(_)) && resource.custom_scale().is_none())?;
        let replicas = defaults::get(&scale, "spec.replicas").and_then(Value::as_i64).unwrap_or(0);
        let mut report = Report::default();
        form.strategy.validate(&scale, None, &kinds::Write { subresource: None, user: &call.user, now }, &mut report);
        call.conclude(form, current.name(), report)?;
        let mut new = old.clone();
        defaults::put(&mut new, resource.replicas_field(), replicas);
        managed::from_scale(&mut new, &scale, &steps);
        let new = call.finish_update(new, &old, now).await?;
        call.admit(form, &attributes, &scale).await?;
        if let Some(written) = call.save(&current, &old, new).await? {
            return received.presenter.value(StatusCode::OK, resource.scale_of(&written.into_value()?));
        }
    }
}
