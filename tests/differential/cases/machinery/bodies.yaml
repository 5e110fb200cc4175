name: field validation
base: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
vars:
  try: /api/v1/namespaces/${ns}/configmaps?dryRun=All
  twice: '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a","name":"b"},"data":{"k":"1","k":"2"}}'
  twice_in_yaml: "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  k: x\n  k: z\n"
steps:
  - {do: "POST ${try}", edit: {extra: 1, metadata.more: {a: b}}}
  - {do: "POST ${try}&fieldValidation=Warn", edit: {extra: 1}}
  - {do: "POST ${try}&fieldValidation=Ignore", edit: {extra: 1}}
  - {do: "POST ${try}&fieldValidation=Strict", edit: {extra: 1, metadata.more: 2}}
  - {do: "POST ${try}&fieldValidation=Strict", edit: {metadata.ownerReferences: [{extra: 1}]}}
  - {do: "POST ${try}&fieldValidation=Strict", edit: {Data: {a: b}}}
  - {do: "POST ${try}&fieldValidation=strict"}
  - {name: warned and invalid, do: "POST ${try}", edit: {extra: 1, metadata.name: Bad}}
  - {do: "POST ${try}", text: "${twice}"}
  - {do: "POST ${try}&fieldValidation=Strict", text: "${twice}"}
  - {do: "POST ${try}&fieldValidation=Ignore", text: "${twice}"}
  - {name: in the order of the body, do: "POST ${try}&fieldValidation=Strict", text: '{"z":1,"metadata":{"odd":1,"name":"a","name":"b"},"b":1}'}
  - {name: twice in YAML, do: "POST ${try}", type: yaml, text: "${twice_in_yaml}"}
  - {do: "POST ${try}&fieldValidation=Strict", type: yaml, text: "${twice_in_yaml}"}
  - {do: "POST ${try}&fieldValidation=Ignore", type: yaml, text: "${twice_in_yaml}"}
  - {do: POST}
  - {do: PUT, edit: {extra: 1}}
  - {do: "PUT ?fieldValidation=Strict", edit: {extra: 1}}
  - {do: PATCH, edit: {extra: 1}}
  - {do: "PATCH ?fieldValidation=Strict", edit: {extra: 1}}
  - {do: "PATCH ?fieldValidation=Ignore", edit: {extra: 1}}
  - {do: "PATCH ?fieldValidation=Strict", type: strategic, edit: {extra: 1}}
  - {do: PATCH, type: strategic, edit: {extra: 1}}
  - {do: PATCH, type: json-patch, body: [{op: add, path: /extra, value: 1}]}
  - {do: "PATCH ?fieldValidation=Strict", type: json-patch, body: [{op: add, path: /extra, value: 1}]}
  - {do: PATCH, text: '{"data":{"k":"1","k":"2"}}'}
  - {do: "PATCH ?fieldValidation=Strict", text: '{"data":{"k":"1","k":"2"}}'}
  - {do: "PATCH ?fieldValidation=Strict", type: strategic, text: '{"data":{"k":"1","k":"2"}}'}
  - {do: "PATCH ?fieldManager=m", type: apply, edit: {extra: 1}}
  - {do: "PATCH ?fieldManager=m&fieldValidation=Ignore", type: apply, edit: {extra: 1}}
  - {do: "PATCH ?fieldValidation=x", edit: {data.a: c}}
---
name: content types
base: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
vars: {try: "/api/v1/namespaces/${ns}/configmaps?dryRun=All"}
steps:
  - {do: "POST ${try}", type: ""}
  - {do: "POST ${try}", type: application/json; charset=utf-8}
  - {do: "POST ${try}", type: APPLICATION/JSON}
  - {do: "POST ${try}", type: yaml}
  - {do: "POST ${try}", type: text/plain}
  - {do: "POST ${try}", type: application/x-www-form-urlencoded}
  - {do: "POST ${try}", type: application/cbor}
  - {do: "POST ${try}", type: merge}
  - {do: "POST ${try}", type: nonsense;;}
  - {do: "POST ${try}", type: protobuf}
  - {do: "POST ${try}", type: protobuf, text: "k8s\0\u007f"}
  - {name: CRLF and comments, do: "POST ${try}", type: yaml, text: "# note\r\nmetadata:\r\n  name: a # too\r\ndata:\r\n  k: |\r\n    x\r\n"}
  - {name: BOM in YAML, do: "POST ${try}", type: yaml, text: "\ufeffmetadata: {name: a}\n"}
  - {name: two documents, do: "POST ${try}", type: yaml, text: "metadata: {name: a}\n---\nmetadata: {name: b}\n"}
  - {name: anchors, do: "POST ${try}", type: yaml, text: "metadata: {name: a, labels: &l {k: v}}\ndata: {<<: *l, m: o}\n"}
  - {name: YAML boolean, do: "POST ${try}", type: yaml, text: "metadata: {name: a}\ndata: {k: yes}\n"}
  - {name: YAML keys, do: "POST ${try}", type: yaml, text: "metadata: {name: a}\ndata: {1: a, true: b}\n"}
  - {name: YAML date, do: "POST ${try}", type: yaml, text: "metadata: {name: a}\ndata: {k: 2001-01-01}\n"}
  - {name: YAML as JSON, do: "POST ${try}", text: "metadata: {name: a}\n"}
  - {do: POST}
  - {name: unknown patch type, do: PATCH, type: json, edit: {data.a: c}}
  - {name: unknown patch type by absence, do: PATCH, type: "", edit: {data.a: c}}
  - {do: PATCH, type: application/merge-patch+json; charset=utf-8, edit: {data.a: c}}
  - {do: PUT, type: text/plain}
  - {do: DELETE, type: text/plain, text: "{}"}
  - {do: DELETE, type: yaml, text: "dryRun: [All]"}
---
name: malformed
base: {apiVersion: v1, kind: ConfigMap}
steps:
  - {name: empty, do: POST, text: ""}
  - {name: cut short, do: POST, text: '{"metadata":'}
  - {name: "null", do: POST, text: "null"}
  - {name: list, do: POST, text: "[]"}
  - {name: number, do: POST, text: "5"}
  - {name: nothing in it, do: POST, text: "{}"}
  - {name: trailing text, do: POST, text: '{"metadata":{"name":"a"}} x'}
  - {name: lone surrogate, do: POST, text: '{"metadata":{"name":"a"},"data":{"k":"\ud800"}}'}
  - {name: bad YAML, do: POST, type: yaml, text: "a: [b"}
  - {name: kind is a number, do: POST, edit: {kind: 5}}
  - {name: another kind, do: POST, edit: {kind: Secret}}
  - {name: a list kind, do: POST, edit: {kind: ConfigMapList}}
  - {name: metadata is a string, do: POST, edit: {metadata: a}}
  - {name: bad base64, do: POST, edit: {binaryData.a: "!"}}
  - {name: fraction, do: POST, edit: {metadata.generation: 1.5}}
  - {name: too deep, do: POST, text: '{"data":${[*20000}${]*20000}}'}
  - {name: too large, do: POST, text: '{"data":{"a":"${x*3145728}"}}'}
  - {do: POST, code: 201}
  - {name: empty patch, do: PATCH, text: ""}
  - {name: patch cut short, do: PATCH, text: "{"}
  - {name: patch is a list, do: PATCH, text: "[]"}
  - {name: strategic patch is a list, do: PATCH, type: strategic, text: "[]"}
  - {name: JSON patch is an object, do: PATCH, type: json-patch, text: "{}"}
  - {name: failed test, do: PATCH, type: json-patch, body: [{op: test, path: /kind, value: Pod}]}
  - {name: absent path, do: PATCH, type: json-patch, body: [{op: remove, path: /data/none}]}
  - {name: empty put, do: PUT, text: ""}
  - {name: bad delete options, do: DELETE, text: "{"}
  - {name: delete options of another kind, do: DELETE, body: {apiVersion: v1, kind: Status}}
