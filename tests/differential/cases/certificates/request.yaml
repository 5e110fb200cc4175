as: [alice, "system:masters"]
vars:
  certificate: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJIRENCd3dJVU02MHNYMWtaSnZNM2VLZzQyL0p0MDM1cFRMSXdDZ1lJS29aSXpqMEVBd0l3RURFT01Bd0cKQTFVRUF3d0ZZV3hwWTJVd0lCY05Nall4TWpJMU1EazFPVFUwV2hnUE1qRXlOakV5TURFd09UVTVOVFJhTUJBeApEakFNQmdOVkJBTU1CV0ZzYVdObE1Ga3dFd1lIS29aSXpqMENBUVlJS29aSXpqMERBUWNEUWdBRTkwaW9PZG9rCnJwRlNPMFFOUC9tOEYvZzFha3ZoY1daQmt3ZGdxTWpvbUFaVzJvSmc5QTh6UXRkRFhGUlIrSk9DM2JjUkNMNUcKby9oTVI0SlJYaHZiOURBS0JnZ3Foa2pPUFFRREFnTklBREJGQWlBK0YvcHdXb2pOYzN5a0dyZUhtN1VxZm5EcgpVeVJYNkNZYnlVTVlOUUxYV0FJaEFQejFnTEMza0FTUzZPY0RBcFY0MUVqam02QjJ2WkY3b3FWT1E4SXkycHF4Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
base:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  spec:
    signerName: example.com/a
    usages: [client auth]
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIS01ISUNBUUF3RURFT01Bd0dBMVVFQXd3RllXeHBZMlV3V1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPUFFNQgpCd05DQUFUM1NLZzUyaVN1a1ZJN1JBMC8rYndYK0RWcVMrRnhaa0dUQjJDb3lPaVlCbGJhZ21EMER6TkMxME5jClZGSDRrNExkdHhFSXZrYWorRXhIZ2xGZUc5djBvQUF3Q2dZSUtvWkl6ajBFQXdJRFNBQXdSUUlnTUJRRlZQVFkKRmVzT1dKeThzUlArR1JtU2FWaG9OaFB4bFpKWnBseExVQUFDSVFDUnVEKzJaSzByZXpJc2JTSThhcVo2WFlWWApJdnhsUlNHRXFOUTdzaTZlaEE9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
create:
  - spec: null
  - {spec.username: other, spec.uid: u, spec.groups: [other], spec.extra: {a: [b]}, status.certificate: YQ==}
  - {spec.request: "${certificate}", spec.usages: [other, any, any], spec.expirationSeconds: 599}
  - spec.signerName: kubernetes.io/legacy-unknown
  - spec.signerName: a
  - spec.signerName: A/b..c
  - spec.signerName: ${a*254}/${a*320}
update:
  - spec.signerName: example.com/b
  - metadata.labels: {"a b": c}
subresources:
  status:
    - status.certificate: ${certificate}
    - status.certificate: YQ==
    - status.certificate: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIS01ISUNBUUF3RURFT01Bd0dBMVVFQXd3RllXeHBZMlV3V1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPUFFNQgpCd05DQUFUM1NLZzUyaVN1a1ZJN1JBMC8rYndYK0RWcVMrRnhaa0dUQjJDb3lPaVlCbGJhZ21EMER6TkMxME5jClZGSDRrNExkdHhFSXZrYWorRXhIZ2xGZUc5djBvQUF3Q2dZSUtvWkl6ajBFQXdJRFNBQXdSUUlnTUJRRlZQVFkKRmVzT1dKeThzUlArR1JtU2FWaG9OaFB4bFpKWnBseExVQUFDSVFDUnVEKzJaSzByZXpJc2JTSThhcVo2WFlWWApJdnhsUlNHRXFOUTdzaTZlaEE9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
    - status.conditions: [{type: Failed, status: "True"}]
    - status.conditions: [{type: Approved, status: "True"}]
    - status.conditions: [{}, {type: Failed, status: "False"}, {type: a, status: Other}, {type: a, status: "True"}]
  approval:
    - status: {conditions: [{type: Approved, status: "True"}], certificate: YQ==}
    - status.conditions: [{type: Approved, status: "True"}, {type: Denied, status: "True"}]
table: [{}, {spec.expirationSeconds: 86400, status: {conditions: [{type: Failed, status: "True"}]}}]
steps:
  - {do: POST}
  - {do: "PATCH ${object}/approval", body: {status: {conditions: [{type: Approved, status: "True", reason: a}]}}}
  - {do: "PATCH ${object}/approval", body: {status: {conditions: null}}, code: 422}
  - do: PATCH ${object}/status
    body: {status: {conditions: [{type: Approved, status: "True", reason: b}], certificate: "${certificate}"}}
  - {do: "PATCH ${object}/status", body: {status: {certificate: null}}, code: 422}
  - {do: "GET ${collection}?fieldSelector=spec.signerName=example.com/a,metadata.name=${name}", accept: table}
