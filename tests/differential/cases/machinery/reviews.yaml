setup:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: reader}
    rules:
      - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list]}
      - {apiGroups: [""], resources: [secrets], resourceNames: [mine], verbs: [get, list]}
      - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: readers}
    roleRef: {kind: Role, name: reader}
    subjects: [{kind: User, name: alice}, {kind: Group, name: readers}, {kind: ServiceAccount, name: default}]
vars:
  v1: /api/v1/namespaces/${ns}
  api: /apis/authorization.k8s.io/v1
  pods: {namespace: "${ns}", verb: get, resource: pods}
  role: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: more}}
  binding: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: more}}
steps:
  - {do: "GET ${v1}/pods", as: [alice], until: 200}
  - {do: "GET ${v1}/pods", as: [bob]}
  - {do: "GET ${v1}/pods", as: [bob, readers]}
  - {do: "GET ${v1}/pods", as: ["system:serviceaccount:${ns}:default"]}
  - {do: "GET ${v1}/pods", as: ["system:anonymous"]}
  - {do: GET /api/v1/pods, as: [alice]}
  - {do: "GET ${v1}/pods/p/status", as: [alice]}
  - {do: "WATCH ${v1}/pods", as: [alice]}
  - {do: "DELETE ${v1}/pods", as: [alice]}
  - {do: "GET ${v1}/secrets/mine", as: [alice]}
  - {do: "GET ${v1}/secrets?fieldSelector=metadata.name=mine", as: [alice]}
  - {do: "GET ${v1}/secrets", as: [alice]}
  - {do: "GET ${v1}", as: [alice]}
  - {do: GET /apis/apps/v1/deployments, as: [alice]}
  - {do: GET /apis/none.example.com/v1/things, as: [alice]}
  - {do: GET /metrics, as: [alice]}
  - {do: GET /api, as: ["system:anonymous"]}
  - {name: a group without a user, do: "GET ${v1}/pods", headers: {impersonate-group: readers}}
  - {name: a role within her rights, do: "POST ?dryRun=All", as: [alice], body: "${role}", edit: {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}}
  - {name: a role beyond them, do: POST, as: [alice], body: "${role}", edit: {rules: [{apiGroups: [""], resources: [pods], verbs: [get, delete]}]}}
  - {name: a binding beyond them, do: POST, as: [alice], body: "${binding}", edit: {roleRef: {kind: ClusterRole, name: "system:heapster"}}}
  - {name: a binding to no role, do: POST, as: [alice], body: "${binding}", edit: {roleRef: {kind: Role, name: none}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {user: alice, resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {groups: [readers], resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {user: bob, resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {groups: ["system:masters"], resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {groups: ["system:monitoring"], nonResourceAttributes: {verb: get, path: /metrics}}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {user: bob}}}
  - {name: as a table, do: "POST ${api}/subjectaccessreviews", accept: application/json;as=Table;v=v1;g=meta.k8s.io, body: {spec: {user: bob, resourceAttributes: "${pods}"}}}
  - {name: as a table or JSON, do: "POST ${api}/subjectaccessreviews", accept: "application/json;as=Table;v=v1;g=meta.k8s.io,application/json", body: {spec: {user: bob, resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {spec: {user: bob, resourceAttributes: {}, nonResourceAttributes: {}}}}
  - {do: "POST ${api}/subjectaccessreviews", body: {metadata: {name: n}, spec: {user: bob, resourceAttributes: {}}}}
  - {do: "POST ${api}/namespaces/${ns}/localsubjectaccessreviews", body: {spec: {user: alice, resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/namespaces/default/localsubjectaccessreviews", body: {spec: {user: alice, resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/namespaces/${ns}/localsubjectaccessreviews", body: {spec: {user: alice, nonResourceAttributes: {}}}}
  - {do: "POST ${api}/selfsubjectaccessreviews", as: [alice], body: {spec: {resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/selfsubjectaccessreviews", as: [bob], body: {spec: {resourceAttributes: "${pods}"}}}
  - {do: "POST ${api}/selfsubjectaccessreviews", as: [bob], body: {spec: {}}}
  - do: POST ${api}/selfsubjectrulesreviews
    as: [alice]
    body: {spec: {namespace: "${ns}"}}
    sort: [status.resourceRules, status.nonResourceRules]
  - {do: "POST ${api}/selfsubjectrulesreviews", as: [alice], body: {spec: {}}}
  - {do: "GET ${api}/subjectaccessreviews"}
  - {do: POST /apis/authentication.k8s.io/v1/selfsubjectreviews, as: [alice, readers], body: {}}
  - {do: POST /apis/authentication.k8s.io/v1/selfsubjectreviews, as: ["system:serviceaccount:${ns}:default"], body: {}}
  - do: POST /apis/authentication.k8s.io/v1/selfsubjectreviews
    as: [alice]
    headers: {impersonate-uid: "7", impersonate-extra-example.com%2fscope: view}
    body: {}
