//! Leases.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::optional::OptionalText;
use super::table::{self, AGE, NAME, cells};
use super::view::Object;
use super::{Column, Kind, Policy, Write};
use crate::schema::field::{Path, Report};
use crate::unstructured;

type Lease = Object<LeaseSpec, IgnoredAny>;

pub struct Leases;

impl Kind for Leases {
    type View = Lease;

    const POLICY: Policy = Policy { creates_on_update: true, requires_revision: true, ..Policy::UNCHECKED_FINALIZERS };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Holder", "Who holds the lease."), AGE];

    fn prepare(lease: &mut Value, _: Option<&Value>, _: &Write) {
        // Coordinated leader election is off by default.
        unstructured::remove(lease, "spec.strategy");
        unstructured::remove(lease, "spec.preferredHolder");
    }

    fn validate(lease: &Lease, _: Option<&Lease>, _: &Write, report: &mut Report) {
        if let Some(seconds @ ..=0) = lease.spec.lease_duration_seconds {
            report.invalid(&Path::new("spec.leaseDurationSeconds"), seconds, "must be greater than 0");
        }
        report.non_negative(&Path::new("spec.leaseTransitions"), lease.spec.lease_transitions.unwrap_or(0));
    }

    fn cells(lease: &Lease, now: Timestamp) -> Vec<Value> {
        cells![table::name(&lease.metadata), lease.spec.holder_identity.text(), table::age(&lease.metadata, now)]
    }
}
