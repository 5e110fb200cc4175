name: ownership
base: {apiVersion: v1, kind: ConfigMap, data: {a: "1", b: "1"}}
steps:
  - {do: "PATCH ?fieldManager=one&dryRun=All", type: apply, code: 201}
  - {do: "PATCH ?fieldManager=one", type: apply, code: 201}
  - {name: unchanged, do: "PATCH ?fieldManager=one", type: apply, code: 200}
  - {name: shared, do: "PATCH ?fieldManager=two", type: apply, edit: {data: {a: "1", c: "1"}}, code: 200}
  - {do: "PATCH ?fieldManager=updater", body: {data: {d: "1"}}, code: 200}
  - {do: "PATCH ?fieldManager=three", type: apply, edit: {data: {b: "2"}}, code: 409}
  - {do: "PATCH ?fieldManager=three", type: apply, edit: {data: {a: "2", b: "2", d: "2"}}, code: 409}
  - {do: "PATCH ?fieldManager=three&force=true", type: apply, edit: {data: {b: "2", d: "2"}}, code: 200}
  - {name: left to the other owner, do: "PATCH ?fieldManager=one", type: apply, edit: {data: null}, code: 200}
  - {name: pruned, do: "PATCH ?fieldManager=two", type: apply, edit: {data: null}, code: 200}
  - {name: emptied, do: "PATCH ?fieldManager=three", type: apply, edit: {data: {}}, code: 200}
---
name: refusals
base: {apiVersion: v1, kind: ConfigMap, data: {a: "1"}}
steps:
  - {do: PATCH, type: apply, code: 422}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {metadata.uid: other}, code: 409}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {unknown: 1}, code: 500}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {data.a: 1}, code: 500}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {immutable: x}, code: 500}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {binaryData.b: "!"}, code: 500}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {metadata.finalizers: [a/a, a/a]}, code: 500}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {metadata.managedFields: []}, code: 400}
  - {do: "PATCH ${object}?fieldManager=m", type: apply, edit: {kind: Secret}, code: 400}
  - {do: "PATCH ${object}?fieldManager=m", type: apply, edit: {apiVersion: apps/v1}, code: 400}
  - {do: "PATCH ${object}?fieldManager=m", type: apply, edit: {metadata.name: other}, code: 400}
  - {do: "PATCH ${object}?fieldManager=m", type: apply, text: "{}", code: 400}
  - {do: "PATCH ${object}?fieldManager=m", type: apply, text: "a: [", code: 400}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {data: {"!": x}}, code: 422}
  - {do: "PATCH ?fieldManager=m", type: apply, code: 201}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {metadata.resourceVersion: "1"}, code: 409}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {metadata.uid: other}, code: 422}
---
name: takeover
base:
  apiVersion: v1
  kind: ConfigMap
  data: {a: "1", b: edited}
steps:
  - do: POST ?fieldManager=kubectl-client-side-apply
    edit:
      metadata.annotations[kubectl.kubernetes.io/last-applied-configuration]: >-
        {"apiVersion":"v1","kind":"ConfigMap","data":{"a":"1","b":"1"}}
  - {do: "PATCH ?fieldManager=other", type: apply, edit: {data.a: "2"}, code: 409}
  - {do: "PATCH ?fieldManager=kubectl", type: apply, edit: {data: {a: "2", b: "2"}}, code: 409}
  - {do: "PATCH ?fieldManager=kubectl", type: apply, edit: {data.a: "<2>"}, code: 200}
  - {do: "PATCH ?fieldManager=kubectl", type: apply, edit: {data.a: "<2>"}, code: 200}
---
name: fields that the server rewrites
base: {apiVersion: v1, kind: Secret, stringData: {a: "1"}}
steps:
  - {do: "PATCH ?fieldManager=m", type: apply, code: 201}
  - {do: "PATCH ?fieldManager=m", type: apply, code: 200}
  - {do: "PATCH ?fieldManager=other", body: {stringData: {b: "1"}}, code: 200}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {stringData: null}, code: 200}
---
name: repeated keys
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: a, image: a, env: [{name: A, value: "1"}, {name: B}, {name: A, value: "2"}]}]}}
steps:
  - {do: "PATCH ?fieldManager=m", type: apply, code: 500}
  - {do: POST, code: 201}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {template.spec.containers.0.env: [{name: C}]}, code: 200}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {template.spec.containers.0.env: [{name: A}]}, code: 409}
  - {do: "PATCH ?fieldManager=m&force=true", type: apply, edit: {template.spec.containers.0.env: [{name: A}]}, code: 200}
