//! Takes a step of a scenario.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lodger_harness::{Request, Response};
use serde_json::Value;

use super::Player;
use crate::case::Step;
use crate::path;
use crate::template::plain;
use crate::wire::{self, Reply, media_type};

/// How long a watch lasts and `until` tries. A case that passes does not wait for it.
const LIMIT: Duration = Duration::from_secs(10);

impl Player<'_> {
    pub(super) fn take_step(&mut self, step: &Step) -> Result<Reply> {
        self.discard_base()?;
        let (method, target) = step.action.split_once(' ').unwrap_or((&step.action, ""));
        let reply = match method {
            "READ" => self.read_events(target, step.events)?,
            "WATCH" => self.open_watch(step, target)?,
            _ => self.exchange(step, method, target)?,
        };
        if let Some(name) = &step.name {
            self.scope.define(name, reply.body.clone());
        }
        if let Some(code) = step.code.or(step.until) {
            ensure!(reply.code == code, "expected {code}, got {}", reply.summary());
        }
        Ok(reply)
    }

    fn exchange(&mut self, step: &Step, method: &str, target: &str) -> Result<Reply> {
        let content_type = step.content_type.as_deref().unwrap_or(if method == "PATCH" { "merge" } else { "json" });
        let whole_object = matches!(method, "POST" | "PUT") || content_type == "apply";
        let mut body = match &step.body {
            Some(body) => Some(self.scope.fill(body)?),
            None if whole_object && step.text.is_none() => Some(self.scope.look_up("base")?),
            None => (!step.edit.is_empty()).then_some(Value::Null),
        };
        let target = self.target(step, target, method == "POST", body.as_ref())?;
        let mut request = self.request_for(step, method, &target)?;
        if let Some(text) = &step.text {
            request = request.body(media_type(content_type), self.scope.text(text)?);
        } else if let Some(body) = &mut body {
            path::edit(body, &self.scope.fill_map(&step.edit)?)?;
            self.masks.note_request(body);
            request = request.body(media_type(content_type), body.to_string());
        }
        let start = Instant::now();
        loop {
            let before = self.created.len();
            let reply = self.send(method, &target, request.clone())?;
            let shows = step.showing.as_ref().is_none_or(|field| path::get(&reply.body, field).is_some());
            if (shows && step.until.is_none_or(|code| code == reply.code)) || start.elapsed() > LIMIT {
                return Ok(reply);
            }
            self.purge_since(before)?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn target(&self, step: &Step, given: &str, collection: bool, body: Option<&Value>) -> Result<String> {
        let mut target = self.scope.text(given)?;
        if !target.starts_with('/') {
            let own = body.and_then(|body| Some((self.collection_of(body).ok()?, plain(&body["metadata"]["name"]))));
            let path = match own {
                Some((path, _)) if collection => path,
                Some((path, name)) => format!("{path}/{name}"),
                None => self.scope.text(if collection { "${collection}" } else { "${object}" })?,
            };
            target.insert_str(0, &path);
        }
        for (name, value) in &step.query {
            let value: String = form_urlencoded::byte_serialize(plain(&self.scope.fill(value)?).as_bytes()).collect();
            append(&mut target, &format!("{name}={value}"));
        }
        Ok(target)
    }

    fn request_for(&self, step: &Step, method: &str, target: &str) -> Result<Request> {
        let identity = if step.identity.is_empty() { &self.document.identity } else { &step.identity };
        let identity = identity.iter().map(|name| self.scope.text(name)).collect::<Result<Vec<_>>>()?;
        let mut headers = step.headers.clone();
        headers.entry("user-agent".into()).or_insert("differential".into());
        headers.extend(step.accept.as_deref().map(|accept| ("accept".into(), media_type(accept).into())));
        let request = wire::request(method, target, &identity);
        headers.iter().try_fold(request, |request, (name, value)| Ok(request.header(name, &self.scope.text(value)?)))
    }

    fn open_watch(&mut self, step: &Step, target: &str) -> Result<Reply> {
        let mut target = self.target(step, target, true, None)?;
        append(&mut target, &format!("watch=true&timeoutSeconds={}", LIMIT.as_secs()));
        let mut stream = self.client.try_stream(self.request_for(step, "GET", &target)?)?;
        if stream.code != 200 {
            let lines = std::iter::from_fn(|| stream.try_line().transpose()).collect::<Result<Vec<_>>>()?;
            return Ok(Response { code: stream.code, headers: stream.headers, body: lines.join("\n").into() }.into());
        }
        let mut reply = Reply::head(stream.code, &stream.headers);
        let name = step.name.clone().unwrap_or_default();
        self.watches.insert(name.clone(), stream);
        if step.events > 0 {
            reply.body = self.read_events(&name, step.events)?.body;
        }
        Ok(reply)
    }

    fn read_events(&mut self, watch: &str, count: usize) -> Result<Reply> {
        ensure!(count > 0, "READ needs `events`");
        let stream = self.watches.get_mut(watch).with_context(|| format!("no watch is named {watch:?}"))?;
        let lines = std::iter::from_fn(|| stream.try_line().transpose()).take(count);
        let events = lines.map(|line| Ok(serde_json::from_str::<Value>(&line?)?)).collect::<Result<Value>>()?;
        Ok(Reply { code: 200, body: events, ..Reply::default() })
    }
}

fn append(target: &mut String, parameters: &str) {
    target.push(if target.contains('?') { '&' } else { '?' });
    target.push_str(parameters);
}
