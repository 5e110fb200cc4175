name: lifecycle
base: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
steps:
  - {do: GET, code: 404}
  - {do: PUT, code: 404}
  - {do: PATCH, edit: {data.a: c}, code: 404}
  - {do: DELETE, code: 404}
  - {name: made, do: POST, code: 201}
  - {do: POST, code: 409}
  - {name: same, do: PUT, body: "${made}"}
  - {name: same patch, do: PATCH, edit: {data.a: b}}
  - {name: empty patch, do: PATCH, body: {}}
  - {name: same from another manager, do: "PUT ?fieldManager=other", body: "${made}"}
  - {name: changed, do: PUT, body: "${made}", edit: {data.a: c}}
  - {name: stale, do: PUT, body: "${made}", edit: {data.a: d}, code: 409}
  - {name: stale patch, do: PATCH, edit: {metadata.resourceVersion: "${made.metadata.resourceVersion}", data.a: d}}
  - {name: fresh patch, do: PATCH, edit: {metadata.resourceVersion: "${changed.metadata.resourceVersion}", data.a: d}}
  - {do: PATCH, edit: {metadata.uid: 11111111-2222-3333-4444-555555555555}}
  - {do: PATCH, edit: {metadata.name: other}}
  - {do: PATCH, edit: {metadata.namespace: default}}
  - {do: PATCH, edit: {kind: Secret}}
  - {do: PATCH, edit: {apiVersion: v2}}
  - {do: PATCH, edit: {data: 5}}
  - {do: PATCH, body: {metadata: null}}
  - {do: "GET ?resourceVersion=0"}
  - {do: "GET ?resourceVersion=${made.metadata.resourceVersion}"}
  - {name: bad revision, do: "GET ?resourceVersion=soon"}
  - {do: DELETE}
  - {name: again, do: POST}
  - {name: earlier life, do: PUT, body: "${made}", edit: {metadata.resourceVersion: null}}
---
name: create on update
steps:
  - {do: PUT, body: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}}, code: 201}
  - {do: PUT, body: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}, spec: {holderIdentity: x}}}
  - {do: PUT, body: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: b, resourceVersion: "5"}}}
  - {do: PUT, body: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: c, uid: u}}}
  - {do: "PUT ?dryRun=All", body: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: d}}}
  - {do: PUT, body: {apiVersion: v1, kind: Endpoints, metadata: {name: a}}}
  - {do: PUT, body: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}}}
  - {do: PUT, body: {apiVersion: v1, kind: Secret, metadata: {name: a}}, code: 404}
  - {do: "PATCH /apis/coordination.k8s.io/v1/namespaces/${ns}/leases/e", edit: {spec.holderIdentity: x}}
---
name: generation
base:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  spec: {minAvailable: 1}
steps:
  - {do: POST, edit: {status: {currentHealthy: 3}, metadata.generation: 9}}
  - {do: PATCH, edit: {metadata.labels.a: b}}
  - {do: PATCH, edit: {spec.minAvailable: 2}}
  - {do: PATCH, edit: {status.currentHealthy: 2}}
  - {do: "PATCH ${object}/status", edit: {spec.minAvailable: 3, status.currentHealthy: 2}}
  - {do: "PATCH ${object}/status", edit: {status.currentHealthy: 2}}
  - {do: PATCH, edit: {metadata.finalizers: [example.com/keep]}}
  - {do: DELETE}
---
name: dry run
base: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
steps:
  - {do: "POST ?dryRun=All", code: 201}
  - {do: GET, code: 404}
  - {do: "POST ?dryRun=All", edit: {metadata.name: null, metadata.generateName: made-}}
  - {do: "POST ?dryRun=All", edit: {metadata.name: Bad}}
  - {do: "POST ?dryRun=true"}
  - {do: "POST ?dryRun="}
  - {do: "POST ?dryRun=All&dryRun=Some"}
  - {do: "PATCH ?dryRun=All&fieldManager=m", type: apply}
  - {do: POST, code: 201}
  - {do: "POST ?dryRun=All", code: 409}
  - {do: "PUT ?dryRun=All", edit: {data.a: c}}
  - {do: "PUT ?dryRun=All", edit: {metadata.resourceVersion: "1"}}
  - {do: "PUT ?dryRun=x"}
  - {do: "PATCH ?dryRun=All", edit: {data.a: c}}
  - {do: "PATCH ?dryRun=x", edit: {data.a: c}}
  - {do: "DELETE ?dryRun=All"}
  - {do: "DELETE ?dryRun=x"}
  - {do: DELETE, body: {dryRun: [All]}}
  - {do: DELETE, body: {dryRun: [All], propagationPolicy: Foreground}}
  - {do: "DELETE ${collection}?dryRun=All&fieldSelector=metadata.name=${name}"}
  - {do: GET, code: 200}
---
name: field manager
base: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
steps:
  - {do: "POST ?dryRun=All&fieldManager=a b"}
  - {do: "POST ?dryRun=All&fieldManager=${m*129}"}
  - {do: "POST ?dryRun=All&fieldManager=a%09b"}
  - {do: "POST ?dryRun=All", headers: {user-agent: kubectl/v1.34.3 (linux/amd64)}}
  - {do: "POST ?dryRun=All", headers: {user-agent: "${u*200}"}}
  - {do: "POST ?dryRun=All", headers: {user-agent: ""}}
  - {do: POST}
  - {do: PATCH, type: apply}
  - {do: "PATCH ?force=true", edit: {data.a: c}}
  - {do: "PATCH ?force=false", edit: {data.a: c}}
  - {do: "PUT ?fieldManager=${m*129}"}
