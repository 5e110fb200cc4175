base: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}}
update:
  - spec.podSelector.matchExpressions: []
---
base: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4}
create:
  - ports: []
