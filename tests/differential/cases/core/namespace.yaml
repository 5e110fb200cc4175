base: {apiVersion: v1, kind: Namespace}
create:
  - metadata.name: a.b
  - spec.finalizers: [plain, "bad/na me"]
  - metadata.labels: {kubernetes.io/metadata.name: other}
  - status.phase: Terminating
update:
  - metadata.labels: null
  - spec.finalizers: [example.com/a]
  - metadata.labels: {"bad key": a}
subresources:
  status:
    - status.phase: Terminating
    - status.conditions: [{type: Ready, status: "True"}]
table: [{}]
steps:
  - {name: made, do: "POST ${collection}?dryRun=All", edit: {spec.finalizers: [example.com/a]}}
  - {do: POST}
  - {do: "PUT ${object}/finalize", edit: {spec.finalizers: [plain]}, code: 422}
  - {do: "PUT ${object}/finalize", edit: {spec.finalizers: [kubernetes], status.phase: Terminating}}
  - {do: "GET ${collection}?fieldSelector=status.phase=Active,metadata.name=${name}"}
