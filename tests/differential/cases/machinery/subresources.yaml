name: scale
base:
  apiVersion: apps/v1
  kind: Deployment
  spec:
    selector: {matchLabels: {app: web}, matchExpressions: [{key: tier, operator: NotIn, values: [b, a]}]}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i}]}}
subresources:
  scale:
    - {}
    - spec.replicas: 0
    - spec.replicas: 5
    - spec.replicas: -1
    - spec: null
    - status.replicas: 9
    - {spec.replicas: 2, metadata.labels.a: b}
    - {spec.replicas: 2, metadata.resourceVersion: null}
    - metadata.resourceVersion: "1"
    - metadata.uid: other
    - metadata.name: other
    - {kind: null, apiVersion: null}
    - {kind: Deployment, apiVersion: apps/v1, status: null}
  status:
    - {status.replicas: 1, spec.replicas: 7}
    - {status.replicas: 1, metadata.labels.a: b, metadata.annotations.c: d}
    - {status.replicas: 1, metadata.finalizers: [example.com/keep]}
    - metadata.resourceVersion: "1"
steps:
  - {do: "GET ${object}/scale", code: 404}
  - {do: "PUT ${object}/status", code: 404}
  - {do: "PATCH ${object}/status?fieldManager=m", type: apply, code: 404}
  - {do: "PATCH ?fieldManager=owner", type: apply, edit: {spec.replicas: 2}}
  - {do: "GET ${object}/scale"}
  - {do: "GET ${object}/scale", accept: table}
  - {do: "GET ${object}/scale", accept: protobuf}
  - {do: "GET ${object}/status", accept: table}
  - {name: scale, do: "PATCH ${object}/scale?dryRun=All", edit: {spec.replicas: 9}}
  - do: PATCH ${object}/scale?fieldManager=scaler
    type: apply
    body: {apiVersion: autoscaling/v1, kind: Scale, metadata: {name: "${name}"}, spec: {replicas: 3}}
    code: 409
  - do: PATCH ${object}/scale?fieldManager=scaler&force=true
    type: apply
    body: {apiVersion: autoscaling/v1, kind: Scale, metadata: {name: "${name}"}, spec: {replicas: 3}}
  - {do: GET}
  - {do: "PATCH ${object}/scale", edit: {spec.replicas: 4}}
  - {do: "PATCH ${object}/scale", type: strategic, edit: {spec.replicas: 5}}
  - {do: "PATCH ${object}/scale", type: json-patch, body: [{op: replace, path: /spec/replicas, value: 6}]}
  - {do: GET}
  - {do: "POST ${object}/scale"}
  - {do: "DELETE ${object}/scale"}
  - {do: "DELETE ${object}/status"}
---
name: scale of a replication controller
base:
  apiVersion: v1
  kind: ReplicationController
  spec: {template: {metadata: {labels: {b: c, a: d}}, spec: {containers: [{name: c, image: i}]}}}
subresources:
  scale: [{spec.replicas: 0}, {spec.replicas: 3}, {spec.replicas: -1}]
---
name: binding
base: {apiVersion: v1, kind: Pod, spec: {containers: [{name: c, image: i}]}}
vars:
  binding: {apiVersion: v1, kind: Binding, metadata: {name: "sample-${id}"}, target: {name: n}}
steps:
  - {do: "POST ${object}/binding", body: "${binding}", code: 404}
  - {do: POST}
  - {do: "GET ${object}/binding"}
  - {name: bad target name, do: "POST ${object}/binding", body: "${binding}", edit: {target.name: null}}
  - {name: bad target kind, do: "POST ${object}/binding", body: "${binding}", edit: {target.kind: Pod}}
  - {do: "POST ${object}/binding", body: "${binding}", edit: {metadata.name: other}}
  - {do: "POST ${object}/binding", body: "${binding}", edit: {metadata.uid: other}}
  - {do: "POST ${object}/binding?dryRun=All", body: "${binding}"}
  - {do: "POST ${object}/binding", body: "${binding}", edit: {metadata.annotations.a: b}, code: 201}
  - {do: GET}
  - {do: "POST ${object}/binding", body: "${binding}", code: 409}
  - {do: POST, edit: {metadata.name: gated, spec.schedulingGates: [{name: wait}]}}
  - {do: "POST ${collection}/gated/binding", body: "${binding}", edit: {metadata.name: gated}}
  - {do: POST, edit: {metadata.name: old}}
  - {do: "POST /api/v1/namespaces/${ns}/bindings", body: "${binding}", edit: {metadata.name: old}}
  - {do: "GET ${collection}/old"}
---
name: eviction
base: {apiVersion: v1, kind: Pod, metadata: {labels: {app: web}}, spec: {nodeName: n, containers: [{name: c, image: i}]}}
vars:
  eviction: {apiVersion: policy/v1, kind: Eviction, metadata: {name: "sample-${id}"}}
  budget: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {minAvailable: 1, selector: {}}}
  budgets: /apis/policy/v1/namespaces/${ns}/poddisruptionbudgets
  ready: {phase: Running, conditions: [{type: Ready, status: "True"}]}
steps:
  - {do: "POST ${object}/eviction", body: "${eviction}", code: 404}
  - {do: POST}
  - {do: "POST ${object}/eviction", body: "${eviction}", edit: {metadata.name: other}}
  - {do: "POST ${object}/eviction", body: "${eviction}", edit: {deleteOptions.preconditions.uid: other}}
  - {do: "POST ${object}/eviction?dryRun=All", body: "${eviction}", edit: {apiVersion: policy/v1beta1}}
  - {do: POST, body: "${budget}"}
  - {name: a pending pod needs no budget, do: "POST ${object}/eviction?dryRun=All", body: "${eviction}"}
  - {do: "PATCH ${object}/status", edit: {status: "${ready}"}}
  - {name: budget not yet seen, do: "POST ${object}/eviction", body: "${eviction}", code: 429}
  - {do: "PATCH ${budgets}/b/status", edit: {status: {observedGeneration: 1, currentHealthy: 1, desiredHealthy: 1}}}
  - {name: budget spent, do: "POST ${object}/eviction", body: "${eviction}", code: 429}
  - {do: "PATCH ${budgets}/b/status", edit: {status: {disruptionsAllowed: 1, currentHealthy: 2}}}
  - {do: POST, body: "${budget}", edit: {metadata.name: second}}
  - {name: two budgets, do: "POST ${object}/eviction", body: "${eviction}", code: 500}
  - {do: "DELETE ${budgets}/second"}
  - {do: "POST ${object}/eviction", body: "${eviction}", edit: {deleteOptions.dryRun: [All]}}
  - {do: "POST ${object}/eviction", body: "${eviction}", edit: {deleteOptions.gracePeriodSeconds: 20}, code: 201}
  - {do: GET}
  - {do: "GET ${budgets}/b"}
  - {name: already going, do: "POST ${object}/eviction", body: "${eviction}"}
---
name: token
base: {apiVersion: v1, kind: ServiceAccount}
setup:
  - {apiVersion: v1, kind: Secret, metadata: {name: anchor}}
  - {apiVersion: v1, kind: Pod, metadata: {name: other}, spec: {containers: [{name: c, image: i}]}}
vars: {review: /apis/authentication.k8s.io/v1/tokenreviews}
steps:
  - {do: "POST ${object}/token", body: {}, code: 404}
  - {do: POST}
  - {name: plain, do: "POST ${object}/token", body: {}}
  - {name: aimed, do: "POST ${object}/token", body: {spec: {audiences: [vault], expirationSeconds: 600}}}
  - {name: bound, do: "POST ${object}/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor}}}}
  - {do: "POST ${object}/token", body: {spec: {expirationSeconds: 599}}}
  - {do: "POST ${object}/token", body: {spec: {expirationSeconds: 4294967297}}}
  - {do: "POST ${object}/token", body: {metadata: {name: other}}}
  - {do: "POST ${object}/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: none}}}}
  - {do: "POST ${object}/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor, uid: u}}}}
  - {do: "POST ${object}/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: ConfigMap, name: c}}}}
  - {do: "POST ${object}/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: other}}}}
  - {do: "GET ${object}/token"}
  - {do: "POST ${review}", body: {spec: {token: "${plain.status.token}"}}}
  - {do: "POST ${review}", body: {spec: {token: "${bound.status.token}"}}}
  - {do: "POST ${review}", body: {spec: {token: "${aimed.status.token}", audiences: [vault, other]}}}
  - {do: "POST ${review}", body: {spec: {token: "${aimed.status.token}"}}, mask: [status.error]}
  - {do: "POST ${review}", body: {spec: {token: nonsense}}, mask: [status.error]}
  - {do: "POST ${review}", body: {spec: {}}}
