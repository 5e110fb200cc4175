base: {apiVersion: v1, kind: Secret, data: {a: Yg==}}
create:
  - stringData: {a: over, c: ""}
  - data: {"bad key": ""}
  - stringData: {big: "${a*1048577}"}
  - type: example.com/own
  - type: kubernetes.io/service-account-token
  - type: kubernetes.io/dockercfg
  - {type: kubernetes.io/dockercfg, stringData: {.dockercfg: "{}"}}
  - {type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "{"}}
  - {type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "[]"}}
  - {type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: text}}
  - type: kubernetes.io/basic-auth
  - {type: kubernetes.io/basic-auth, stringData: {password: ""}}
  - {type: kubernetes.io/ssh-auth, stringData: {ssh-privatekey: ""}}
  - type: kubernetes.io/tls
  - {type: kubernetes.io/tls, data: {tls.crt: "", tls.key: ""}}
  - type: kubernetes.io/tls
    stringData: {tls.crt: "-----BEGIN OTHER-----\nYQ==\n-----END OTHER-----\n", tls.key: ""}
  - {type: kubernetes.io/tls, data: {tls.crt: &certificate LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJIRENCd3dJVU02MHNYMWtaSnZNM2VLZzQyL0p0MDM1cFRMSXdDZ1lJS29aSXpqMEVBd0l3RURFT01Bd0cKQTFVRUF3d0ZZV3hwWTJVd0lCY05Nall4TWpJMU1EazFPVFUwV2hnUE1qRXlOakV5TURFd09UVTVOVFJhTUJBeApEakFNQmdOVkJBTU1CV0ZzYVdObE1Ga3dFd1lIS29aSXpqMENBUVlJS29aSXpqMERBUWNEUWdBRTkwaW9PZG9rCnJwRlNPMFFOUC9tOEYvZzFha3ZoY1daQmt3ZGdxTWpvbUFaVzJvSmc5QTh6UXRkRFhGUlIrSk9DM2JjUkNMNUcKby9oTVI0SlJYaHZiOURBS0JnZ3Foa2pPUFFRREFnTklBREJGQWlBK0YvcHdXb2pOYzN5a0dyZUhtN1VxZm5EcgpVeVJYNkNZYnlVTVlOUUxYV0FJaEFQejFnTEMza0FTUzZPY0RBcFY0MUVqam02QjJ2WkY3b3FWT1E4SXkycHF4Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K, tls.key: ""}}
  - {type: kubernetes.io/tls, data: {tls.crt: *certificate, tls.key: *certificate}}
update:
  - type: example.com/own
  - type: null
  - stringData: {c: d}
table: [{}]
steps:
  - {do: POST, edit: {type: example.com/own}}
  - {do: "GET ${collection}?fieldSelector=type=example.com/own"}
  - {do: DELETE}
---
name: immutable
base: {apiVersion: v1, kind: Secret, immutable: true, data: {a: Yg==}}
update:
  - {immutable: false, stringData: {a: c}}
  - stringData: {a: b}
