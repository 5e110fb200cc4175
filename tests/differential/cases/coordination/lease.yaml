base: {apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: a}}
create:
  - spec: {leaseDurationSeconds: 0, leaseTransitions: -1}
  - {spec.strategy: Other, spec.preferredHolder: b, metadata.finalizers: [plain]}
update:
  - spec.renewTime: "2001-01-01T00:00:00.000001Z"
  - spec.leaseDurationSeconds: -1
replace: [{spec.holderIdentity: b}]
table: [{}, {spec: null}]
steps: [{do: PUT, code: 201}]
