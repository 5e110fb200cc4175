base:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  roleRef: {kind: Role, name: a}
  subjects: [{kind: User, name: a}, {kind: User, name: b}, {kind: Group, name: c}, {kind: ServiceAccount, name: d}]
create:
  - roleRef: {apiGroup: other, kind: Other}
  - roleRef.name: a/b
  - subjects: [{}, {kind: User, apiGroup: other}, {kind: ServiceAccount, name: Bad, apiGroup: other}]
update:
  - subjects: null
  - roleRef.name: b
table: [{}]
---
base:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  roleRef: {kind: ClusterRole, name: "${id}"}
  subjects: [{kind: ServiceAccount, name: a, namespace: b}]
create:
  - {roleRef.kind: Role, subjects.0.namespace: null}
update:
  - roleRef.name: other
table: [{}]
