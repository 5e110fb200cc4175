//! The `scale` subresource: a `Scale` stands for the object's count of replicas.

use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use crate::admission::{self, Operation};
use crate::api::reply::Response;
use crate::api::verbs::Received;
use crate::api::write::Edit;
use crate::kinds::{self, defaults};
use crate::schema::field::Report;
use crate::schema::managed;
use crate::status::Result;

const REPLICAS: &[&str] = &["spec", "replicas"];

pub fn get(received: &Received) -> Result<Response> {
    received.presenter.value(StatusCode::OK, kinds::scale::read(&received.call.current()?.view()?))
}

pub async fn update(received: &Received) -> Result<Response> {
    let (call, form, edit) = (&received.call, &received.form, received.edit()?);
    loop {
        let (current, now) = (call.current()?, Timestamp::now());
        let old: Value = current.view()?;
        let mut old_scale = kinds::scale::read(&old);
        if let Some(managers) = managed::to_scale(&old, REPLICAS) {
            defaults::put(&mut old_scale, "metadata.managedFields", managers);
        }
        let mut scale = call.resolve(form, &edit, Some(&old_scale), now)?;
        let attributes = call.attributes(Operation::Update, &call.key, Some(&old_scale));
        call.mutate(form, &attributes, &mut scale).await?;
        call.check_uid(&scale, &current)?;
        call.check_revision(&scale, &current, matches!(edit, Edit::Replace(_)))?;
        let replicas = defaults::get(&scale, "spec.replicas").and_then(Value::as_i64).unwrap_or(0);
        let mut report = Report::default();
        form.strategy.validate(&scale, None, &kinds::Write { subresource: None, user: &call.user, now }, &mut report);
        call.conclude(form, current.name(), report)?;
        let mut new = old.clone();
        kinds::scale::write(&mut new, replicas);
        managed::from_scale(&mut new, &scale, REPLICAS);
        let new = call.finish_update(new, &old, now)?;
        admission::validate(&attributes, Some(&scale)).await?;
        if let Some(written) = call.save(&current, &old, new).await? {
            return received.presenter.value(StatusCode::OK, kinds::scale::read(&written.into_value()?));
        }
    }
}
