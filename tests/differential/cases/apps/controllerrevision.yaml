base: {apiVersion: apps/v1, kind: ControllerRevision, revision: 1, data: {spec: {a: b}}}
create:
  - revision: -1
  - data: null
  - data: [a]
update:
  - revision: 2
  - data.spec.a: c
table:
  - {}
  - metadata.ownerReferences: [{apiVersion: example.com/v1, kind: Database, name: a, uid: a, controller: true}]
