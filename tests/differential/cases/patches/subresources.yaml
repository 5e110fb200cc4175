base:
  apiVersion: apps/v1
  kind: Deployment
  spec:
    replicas: 1
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: "a:1"}]}}
steps:
  - {do: "PATCH ${object}/status?fieldManager=m", type: apply, code: 404}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {status.replicas: 1}, code: 201}
  - {do: "PATCH ${object}/status?fieldManager=one", type: apply, edit: {spec.replicas: 5, status.replicas: 2}, code: 200}
  - {do: "PATCH ${object}/status?fieldManager=two", type: apply, edit: {status.replicas: 3}, code: 409}
  - {do: "PATCH ${object}/status?fieldManager=two", body: {metadata: {labels: {a: b}, annotations: {a: b}}}, code: 200}
  - {do: "PATCH ${object}/status?fieldManager=one", type: apply, code: 200}
  - {do: "GET ${object}/scale"}
  - do: PATCH ${object}/scale?fieldManager=scaler
    type: apply
    body: &scale {apiVersion: autoscaling/v1, kind: Scale, metadata: {name: "${name}"}, spec: {replicas: 2}}
    code: 409
  - {do: "PATCH ${object}/scale?fieldManager=scaler", type: apply, body: *scale, edit: {spec.replicas: 1}, code: 200}
  - {do: GET}
  - {do: "PATCH ${object}/scale?fieldManager=scaler&force=true", type: apply, body: *scale, code: 200}
  - {do: "PATCH ?fieldManager=m", type: apply, code: 409}
  - {do: "PUT ${object}/scale?fieldManager=updater", body: *scale, edit: {spec.replicas: 3}, code: 200}
  - {do: "PATCH ?fieldManager=m", type: apply, code: 409}
  - {do: "PATCH ${object}/scale?fieldManager=merger", body: {spec: {replicas: 0}}, code: 200}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {spec.replicas: null}, code: 200}
---
name: scaling to the same count
base:
  apiVersion: v1
  kind: ReplicationController
  spec: {replicas: 1, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: "a:1"}]}}}
steps:
  - {do: "POST ?fieldManager=m"}
  - {do: "PATCH ${object}/scale?fieldManager=other", body: {spec: {replicas: 1}}, code: 200}
  - {do: GET}
---
base:
  apiVersion: v1
  kind: Pod
  spec:
    automountServiceAccountToken: false
    containers: [{name: a, image: "a:1", resources: {requests: {cpu: "1"}}}]
steps:
  - {do: "PATCH ?fieldManager=m", type: apply, code: 201}
  - {do: "PATCH ?fieldManager=m", type: apply, code: 200}
  - do: PATCH ${object}/ephemeralcontainers?fieldManager=debugger
    type: apply
    edit: {spec.ephemeralContainers: [{name: e, image: "e:1"}], metadata.labels.a: b}
    code: 200
  - {do: "PATCH ${object}/resize?fieldManager=sizer", type: apply, edit: {spec.containers.0.resources.requests.cpu: 2}, code: 409}
  - do: PATCH ${object}/resize?fieldManager=sizer
    type: strategic
    body: {spec: {containers: [{name: a, resources: {requests: {cpu: 3}}}]}}
  - do: PATCH ${object}/status?fieldManager=kubelet
    type: strategic
    body: {status: {conditions: [{type: Ready, status: "True"}]}}
    code: 200
