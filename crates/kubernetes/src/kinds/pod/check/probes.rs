//! Validates probes and lifecycle hooks.

use k8s_openapi::api::core::v1::{
    Container, ExecAction, GRPCAction, HTTPGetAction, LifecycleHandler, PodSpec, Probe, SleepAction, TCPSocketAction,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::kinds::names;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::schema::field::{Path, Report};

enum Action<'a> {
    Exec(&'a ExecAction),
    HttpGet(&'a HTTPGetAction),
    TcpSocket(&'a TCPSocketAction),
    Grpc(&'a GRPCAction),
    Sleep(&'a SleepAction),
}

/// The fields that this module checks, and whether each is set.
pub fn fields(container: &Container) -> [(&'static str, bool); 4] {
    [
        ("lifecycle", container.lifecycle.is_some()),
        ("livenessProbe", container.liveness_probe.is_some()),
        ("readinessProbe", container.readiness_probe.is_some()),
        ("startupProbe", container.startup_probe.is_some()),
    ]
}

pub fn all(container: &Container, spec: &PodSpec, path: &Path, report: &mut Report) {
    if let Some(lifecycle) = &container.lifecycle {
        for (field, handler) in
            [("lifecycle.postStart", &lifecycle.post_start), ("lifecycle.preStop", &lifecycle.pre_stop)]
        {
            let Some(LifecycleHandler { exec, http_get, tcp_socket, sleep }) = handler else { continue };
            let actions = [
                exec.as_ref().map(Action::Exec),
                http_get.as_ref().map(Action::HttpGet),
                tcp_socket.as_ref().map(Action::TcpSocket),
                sleep.as_ref().map(Action::Sleep),
            ];
            one_action(actions, spec, &path.child(field), report);
        }
    }
    for (field, restarts, given) in [
        ("livenessProbe", true, &container.liveness_probe),
        ("readinessProbe", false, &container.readiness_probe),
        ("startupProbe", true, &container.startup_probe),
    ] {
        if let Some(given) = given {
            probe(given, restarts, spec, &path.child(field), report);
        }
    }
}

/// `restarts` is whether failing the probe restarts the container.
fn probe(probe: &Probe, restarts: bool, spec: &PodSpec, path: &Path, report: &mut Report) {
    let actions = [
        probe.exec.as_ref().map(Action::Exec),
        probe.http_get.as_ref().map(Action::HttpGet),
        probe.tcp_socket.as_ref().map(Action::TcpSocket),
        probe.grpc.as_ref().map(Action::Grpc),
    ];
    one_action(actions, spec, path, report);
    for (field, number) in [
        ("initialDelaySeconds", probe.initial_delay_seconds),
        ("timeoutSeconds", probe.timeout_seconds),
        ("periodSeconds", probe.period_seconds),
        ("successThreshold", probe.success_threshold),
        ("failureThreshold", probe.failure_threshold),
    ] {
        report.non_negative(&path.child(field), number.unwrap_or_default());
    }
    if let Some(seconds) = probe.termination_grace_period_seconds {
        let path = path.child("terminationGracePeriodSeconds");
        if seconds <= 0 {
            report.invalid(&path, seconds, "must be greater than 0");
        }
        if !restarts {
            report.invalid(&path, seconds, "must not be set for readinessProbes");
        }
    }
    if restarts && probe.success_threshold != Some(1) {
        report.invalid(&path.child("successThreshold"), probe.success_threshold, "must be 1");
    }
}

fn one_action(actions: [Option<Action>; 4], spec: &PodSpec, path: &Path, report: &mut Report) {
    let mut actions = actions.into_iter().flatten();
    match actions.next() {
        Some(action) => action.check(spec, &path.child(action.field()), report),
        None => report.required(path, "must specify a handler type"),
    }
    for surplus in actions {
        report.forbidden(&path.child(surplus.field()), "may not specify more than 1 handler type");
    }
}

impl Action<'_> {
    fn field(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::HttpGet(_) => "httpGet",
            Self::TcpSocket(_) => "tcpSocket",
            Self::Grpc(_) => "grpc",
            Self::Sleep(_) => "sleep",
        }
    }

    fn check(&self, spec: &PodSpec, path: &Path, report: &mut Report) {
        match self {
            Self::Exec(exec) if exec.command.items().is_empty() => report.required(&path.child("command"), ""),
            Self::Exec(_) => {}
            Self::HttpGet(get) => {
                port(&get.port, path, report);
                report.one_of(&path.child("scheme"), get.scheme.text(), &["HTTP", "HTTPS"]);
                for header in get.http_headers.items() {
                    report.check(&path.child("httpHeaders"), &header.name, names::http_header_name);
                }
            }
            Self::TcpSocket(socket) => port(&socket.port, path, report),
            Self::Grpc(grpc) => report.port(&path.child("port"), grpc.port),
            Self::Sleep(sleep) => {
                let grace = spec.termination_grace_period_seconds.unwrap_or_default();
                if !(0..=grace).contains(&sleep.seconds) {
                    let fault = format!("must be non-negative and less than terminationGracePeriodSeconds ({grace})");
                    report.invalid(path, sleep.seconds, fault);
                }
            }
        }
    }
}

fn port(port: &IntOrString, action: &Path, report: &mut Report) {
    match port {
        IntOrString::Int(number) => report.port(&action.child("port"), *number),
        IntOrString::String(name) => report.check(&action.child("port"), name, names::port_name),
    }
}
