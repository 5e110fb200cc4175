//! Abuses by the size and number of requests, objects and connections.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use lodger_harness::connection::bearer_of;
use lodger_harness::{Connection, Protocol, Request};
use serde_json::json;
use tokio::time::sleep;

use super::Abuser;
use super::abuser::{CONFIG_MAPS, ROLE_BINDINGS, ROLES};
use crate::config_maps::MERGE_PATCH;
use crate::driver::Template;
use crate::link::Link;

/// How long connections and unread replies are kept open.
const HOLD: Duration = Duration::from_secs(4);

pub async fn send_large_bodies(abuser: &Abuser<'_>) -> Result<()> {
    let create = async |number| abuser.post(CONFIG_MAPS, abuser.arsenal.large_config_map.with(number)).await;
    abuser.repeat(128, 64, create).await.map(drop)
}

pub async fn rewrite(abuser: &Abuser<'_>) -> Result<()> {
    abuser.post(CONFIG_MAPS, abuser.arsenal.large_config_map.with(0)).await?;
    let path = format!("{CONFIG_MAPS}/large-{}", Template::digits(0));
    let patch = async |number: usize| {
        let patch = json!({"data": {"turn": number.to_string()}}).to_string();
        abuser.send(Request::new("PATCH", &path).body(MERGE_PATCH, patch)).await
    };
    abuser.repeat(200, 1, patch).await.map(drop)
}

pub async fn leave_unread(abuser: &Abuser<'_>) -> Result<()> {
    let open = async {
        let socket = Connection::tls(&abuser.link.user, Protocol::Http2).await?;
        let mut builder = h2::client::Builder::new();
        let (sender, connection) =
            builder.initial_connection_window_size(1 << 30).handshake::<_, Bytes>(socket).await?;
        tokio::spawn(connection);
        let ask = async |number: usize| {
            let query = if number.is_multiple_of(4) { "" } else { "?watch=1" };
            let mut request = http::Request::get(format!("https://lodger{CONFIG_MAPS}{query}")).body(())?;
            request.headers_mut().extend(bearer_of(&abuser.link.user)?.map(|bearer| (AUTHORIZATION, bearer)));
            let reply = sender.clone().ready().await?.send_request(request, true)?.0.await?;
            abuser.arsenal.note(Some(reply.status().as_u16()));
            Ok(reply)
        };
        abuser.repeat(1000, 100, ask).await
    };
    let _replies = open.await.inspect_err(|_| abuser.arsenal.note(None));
    sleep(HOLD).await;
    Ok(())
}

pub async fn connect(abuser: &Abuser<'_>) -> Result<()> {
    let open = async |_| {
        let link = Link::new(&abuser.link.user);
        abuser.send_on(&link, Request::get("/api/v1/namespaces/default")).await.map(|_| link)
    };
    let _links = abuser.repeat(2000, 16, open).await?;
    sleep(HOLD).await;
    Ok(())
}

pub async fn label(abuser: &Abuser<'_>) -> Result<()> {
    let create_and_select = async |number| {
        abuser.post(CONFIG_MAPS, abuser.arsenal.labelled_config_map.with(number)).await?;
        abuser.send(Request::get(&format!("{CONFIG_MAPS}?labelSelector=l9999%3D{}", Template::digits(number)))).await
    };
    abuser.repeat(100, 4, create_and_select).await.map(drop)
}

/// Each change is followed by a request that RBAC has to decide.
pub async fn churn_roles(abuser: &Abuser<'_>) -> Result<()> {
    let churn = async |number: usize| {
        abuser.post(ROLES, abuser.arsenal.role.with(number)).await?;
        abuser.post(ROLE_BINDINGS, abuser.arsenal.role_binding.with(number)).await?;
        abuser.send(Request::get(CONFIG_MAPS).header("impersonate-user", "u1")).await?;
        if number.is_multiple_of(2) {
            abuser.send(Request::new("DELETE", &format!("{ROLES}/role-{}", Template::digits(number)))).await?;
        }
        Ok(())
    };
    abuser.repeat(200, 4, churn).await.map(drop)
}

pub async fn clone_and_delete(abuser: &Abuser<'_>) -> Result<()> {
    let spec = json!({"cloneOf": abuser.name});
    abuser.repeat(3, 3, async |_| abuser.spawn(&spec).await).await?;
    abuser.delete_offspring().await
}

pub async fn leave_and_return(abuser: &Abuser<'_>) -> Result<()> {
    sleep(abuser.arsenal.absence).await;
    abuser.send(Request::get(CONFIG_MAPS)).await.map(drop)
}
