name: metadata
base: {apiVersion: v1, kind: ConfigMap}
create:
  - metadata.name: Bad_Name
  - metadata.name: ${a*254}
  - metadata.name: a/b
  - metadata.name: null
  - {metadata.name: null, metadata.generateName: "Bad!-"}
  - metadata.generateName: a.-
  - metadata.labels: {"": a, /a: b, a/b/c: d, a/: e, "Bad/a": "-", ok: "${a*64}", "${a*64}": ""}
  - metadata.annotations: {"bad key": a, Example.COM/Key: "any text"}
  - metadata.annotations: {big: "${a*262144}"}
  - metadata.finalizers: [plain, "bad/na me"]
  - metadata.finalizers: [orphan, foregroundDeletion]
  - metadata.ownerReferences: [{}]
  - metadata.ownerReferences: [{apiVersion: a/b/c, kind: K, name: a, uid: u}]
  - metadata.ownerReferences: [{apiVersion: v1, kind: Event, name: a, uid: u}]
  - metadata.ownerReferences:
      - {apiVersion: v1, kind: K, name: a, uid: u1, controller: true}
      - {apiVersion: v1, kind: K, name: b, uid: u2, controller: true}
  - metadata.generation: -1
  - metadata.generation: 5
update:
  - metadata.labels: {"bad key": a}
  - metadata.finalizers: [plain]
  - metadata.generateName: a/b
  - metadata.generateName: Bad_
  - metadata.generation: 7
  - metadata.deletionTimestamp: "2030-01-01T00:00:00Z"
  - metadata.deletionGracePeriodSeconds: 5
steps:
  - {do: POST, edit: {metadata.finalizers: [example.com/a]}}
  - {do: DELETE}
  - {do: PATCH, body: {metadata: {finalizers: [example.com/a, example.com/c, example.com/b]}}, code: 422}
  - {do: PATCH, body: {metadata: {finalizers: null}}, code: 200}
