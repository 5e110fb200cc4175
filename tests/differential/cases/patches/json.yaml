name: accepted
base:
  apiVersion: v1
  kind: ConfigMap
  metadata: {finalizers: [test.dev/a, test.dev/b], labels: {test.dev/a: "1"}}
  data: {a: "1"}
steps:
  - {do: POST}
  - {do: PATCH, type: json-patch, body: [], code: 200}
  - {do: PATCH, type: json-patch, text: "null", code: 200}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /data/b, value: "2"}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /data/no-value}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: replace, path: /data/absent, value: "3"}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: remove, path: /metadata/labels/test.dev~1a}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /metadata/finalizers/-, value: test.dev/c}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /metadata/finalizers/-2, value: test.dev/d}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: remove, path: /metadata/finalizers/-1}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: move, from: /data/a, path: /data/moved}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: copy, from: /data, path: /metadata/annotations}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: copy, from: /data/none, path: /data/b}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: test, path: /data/none, value: null}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: test, path: /data/moved, value: "1"}, {op: remove, path: /data}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /unknown, value: 1}], code: 200}
  - {do: PATCH, type: json-patch, body: [{op: remove, path: /metadata/finalizers}], code: 200}
---
name: malformed
base: {apiVersion: v1, kind: ConfigMap}
steps:
  - {do: PATCH, type: json-patch, body: [], code: 404}
  - {do: POST}
  - {do: PATCH, type: json-patch, body: {}, code: 400}
  - {do: PATCH, type: json-patch, body: [1], code: 400}
  - {do: PATCH, type: json-patch, body: [{op: 1}], code: 400}
  - {do: PATCH, type: json-patch, text: "[", code: 400}
  - {do: PATCH, type: json-patch, body: [{op: replace, path: /metadata/name, value: other}], code: 400}
  - {do: PATCH, type: json-patch, body: [{op: replace, path: /metadata/resourceVersion, value: "1"}], code: 409}
  - {do: "PATCH ?force=true", type: json-patch, body: [], code: 422}
---
name: misfit
base: {apiVersion: v1, kind: ConfigMap, data: {a: "1"}}
steps:
  - {do: POST}
  - {do: PATCH, type: json-patch, body: [{op: swap, path: /data}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: add, value: {}}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: add, path: "", value: {}}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /metadata/labels/a, value: b}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: remove, path: /data/b}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: remove, path: /metadata/managedFields/1}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: move, from: /data, path: /data/b}], code: 422}
  - {do: PATCH, type: json-patch, body: [{op: remove, path: /data/a}, {op: test, path: /data/a, value: "1"}], code: 422}
  - {do: GET}
