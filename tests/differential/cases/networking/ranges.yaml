base: {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, spec: {cidrs: [10.201.0.0/28]}}
create:
  - spec: null
  - spec.cidrs: [a, b, c]
  - spec.cidrs: [10.201.0.1/28, 010.201.0.0/28]
  - spec.cidrs: [bad, "2001:DB8::/112"]
  - spec.cidrs: ["::ffff:10.201.0.0/124"]
  - status.conditions: [{type: Ready, status: "False"}]
update:
  - spec.cidrs.+: "2001:db8::/112"
  - spec.cidrs.+: 10.202.0.0/28
  - spec.cidrs: [10.202.0.0/28]
  - spec.cidrs: null
subresources:
  status:
    - {status.conditions: [{type: Ready, status: "False"}], metadata.labels: {a: b}}
table: [{}]
---
base:
  apiVersion: networking.k8s.io/v1
  kind: IPAddress
  metadata: {name: 192.0.2.201}
  spec: {parentRef: {group: example.com, resource: Things, namespace: a, name: b}}
create:
  - metadata.name: bad
  - metadata.name: 192.0.02.1
  - metadata.name: "2001:DB8::1"
  - metadata.name: "::ffff:192.0.2.1"
  - spec: null
  - spec.parentRef: {}
  - spec.parentRef: {group: A, resource: a/b, namespace: a/b, name: ..}
update:
  - spec.parentRef.name: c
table: [{}, {spec.parentRef: {resource: things, name: a}}]
