base: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
create:
  - {metadata.name: "system:Any Name", rules: null}
  - metadata.name: a%b
  - rules: [{}]
  - rules.0.nonResourceURLs: [/a]
update:
  - rules.0.verbs: null
table: [{}]
---
base: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: [{nonResourceURLs: [/a], verbs: [get]}]}
create:
  - rules.0.resourceNames: [a]
  - aggregationRule: {}
  - aggregationRule.clusterRoleSelectors: [{matchLabels: {"a b": c}}]
update:
  - rules.0.verbs: null
table: [{}]
