base: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {ingress: [{ports: [{port: 80}]}]}}
create:
  - spec: null
  - spec.egress: [{to: [{ipBlock: {cidr: 10.0.0.1/8, except: [010.1.0.0/16]}}]}]
  - spec.podSelector.matchLabels: {"a b": c}
  - spec.ingress.0.ports: [{protocol: X, endPort: 1}, {port: "-", endPort: 1}, {port: 70000, endPort: 0}]
  - spec.ingress.0.from:
      - {}
      - {ipBlock: {}, podSelector: {matchLabels: {a: "-"}}, namespaceSelector: {matchLabels: {a: "-"}}}
      - ipBlock: {cidr: bad, except: [bad]}
      - ipBlock: {cidr: 10.0.0.0/8, except: [bad, 10.0.0.0/8, 11.0.0.0/16, "::/64"]}
  - spec.policyTypes: [Other]
  - spec.policyTypes: [Ingress, Egress, Ingress]
update:
  - spec.egress: [{}]
  - spec.policyTypes: [Other]
table:
  - {}
  - spec.podSelector:
      matchLabels: {c: d}
      matchExpressions:
        - {key: e, operator: NotIn, values: [b, a]}
        - {key: a, operator: DoesNotExist}
        - {key: b, operator: Exists}
        - {key: d, operator: In, values: [a]}
