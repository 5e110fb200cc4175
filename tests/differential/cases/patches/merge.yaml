base: {apiVersion: v1, kind: ConfigMap, metadata: {finalizers: [test.dev/a]}, data: {a: "1", b: "1"}}
steps:
  - {do: PATCH, body: {}, code: 404}
  - {do: POST}
  - {do: PATCH, body: {}, code: 200}
  - {do: "PATCH ?fieldManager=other", body: {data: {a: null, b: "2", c: "3"}}, code: 200}
  - {do: PATCH, body: {metadata: {finalizers: [test.dev/b], labels: {a: b, c: null}}}, code: 200}
  - {do: "PATCH ?dryRun=All", body: {data: null}, code: 200}
  - {do: PATCH, body: {metadata: {finalizers: null}, unknown: 1}, code: 200}
  - {do: PATCH, body: {metadata: {resourceVersion: "1"}}, code: 409}
  - {do: PATCH, body: {metadata: {namespace: other}}, code: 400}
  - {do: PATCH, body: {metadata: {labels: {a: "!"}}}, code: 422}
  - {do: PATCH, body: [], code: 400}
  - {do: PATCH, text: "null", code: 400}
  - {do: PATCH, text: "{", code: 400}
  - {do: GET}
