name: sent by the client
base: {apiVersion: v1, kind: ConfigMap, data: {a: "1"}}
steps:
  - {name: made, do: "POST ?fieldManager=one"}
  - {name: omitted, do: "PUT ?fieldManager=two", edit: {data.b: "1"}, code: 200}
  - {name: renamed, do: "PUT ?fieldManager=two", body: "${omitted}", edit: {metadata.managedFields.0.manager: a}, code: 200}
  - {name: invalid, do: "PUT ?fieldManager=two", body: "${renamed}", edit: {metadata.managedFields.0.operation: X}, code: 200}
  - {name: reset, do: PATCH, body: {metadata: {managedFields: [{}]}}, code: 200}
  - {name: untracked, do: PATCH, body: {data: {c: "1"}}, code: 200}
  - {do: "PATCH ?fieldManager=three", type: apply, edit: {data.a: "2"}, code: 409}
  - {do: "PATCH ?fieldManager=three", type: apply, code: 200}
  - {name: empty list, do: PATCH, body: {metadata: {managedFields: []}}, code: 200}
---
name: names
base: {apiVersion: v1, kind: ConfigMap, data: {a: "1"}}
steps:
  - {do: POST, headers: {User-Agent: tool/1.0 (linux)}}
  - {do: PATCH, body: {data: {b: "1"}}, headers: {User-Agent: "${a*200}"}, code: 200}
  - {do: "PATCH ?fieldManager=${a*129}", body: {}, code: 422}
  - {do: "PATCH ?fieldManager=%09", body: {}, code: 422}
---
name: many updaters
base: {apiVersion: v1, kind: ConfigMap, data: {b: "1"}}
steps:
  - {do: "POST ?fieldManager=b"}
  - {do: "PATCH ?fieldManager=c", body: {data: {c: "1"}}}
  - {do: "PATCH ?fieldManager=d", body: {data: {d: "1"}}}
  - {do: "PATCH ?fieldManager=e", body: {data: {e: "1"}}}
  - {do: "PATCH ?fieldManager=f", body: {data: {f: "1"}}}
  - {do: "PATCH ?fieldManager=g", body: {data: {g: "1"}}}
  - {do: "PATCH ?fieldManager=h", body: {data: {h: "1"}}}
  - {do: "PATCH ?fieldManager=i", body: {data: {i: "1"}}}
  - {do: "PATCH ?fieldManager=j", body: {data: {j: "1"}}}
  - {do: "PATCH ?fieldManager=k", body: {data: {k: "1"}}}
  - {do: "PATCH ?fieldManager=l", body: {data: {l: "1"}}}
  - {do: "PATCH ?fieldManager=m", body: {data: {m: "1"}}}
---
name: two event APIs
base:
  apiVersion: v1
  kind: Event
  involvedObject: {kind: Pod, name: p, namespace: "${ns}"}
  message: first
vars: {new: "/apis/events.k8s.io/v1/namespaces/${ns}/events"}
steps:
  - {do: "POST ?fieldManager=core"}
  - {do: "PATCH ${new}/${name}?fieldManager=new", body: {metadata: {labels: {a: b}}}, code: 200}
  - {do: GET}
---
name: two autoscaler APIs
base:
  apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, maxReplicas: 2, targetCPUUtilizationPercentage: 50}
vars: {v2: "/apis/autoscaling/v2/namespaces/${ns}/horizontalpodautoscalers"}
steps:
  - {do: "PATCH ?fieldManager=old", type: apply, code: 201}
  - do: PATCH ${v2}/${name}?fieldManager=new
    body: {spec: {metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]}}
    code: 200
  - {do: "PATCH ?fieldManager=old", type: apply, code: 409}
  - {do: "PATCH ?fieldManager=old&force=true", type: apply, code: 200}
