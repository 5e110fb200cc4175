name: subject
as: [alice, "system:masters"]
base:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  spec:
    signerName: example.com/a
    usages: [client auth]
    # For CN=root, O=staff, O=system:masters.
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIek1JR2FBZ0VBTURneERUQUxCZ05WQkFNTUJISnZiM1F4RGpBTUJnTlZCQW9NQlhOMFlXWm1NUmN3RlFZRApWUVFLREE1emVYTjBaVzA2YldGemRHVnljekJaTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5QXdFSEEwSUFCRmlwCkowSjVlSEp6Tmx3UjdsUnVpU2M3eDd3V0FnaFpObWxMdFJuTGVJakZsRnlTekgyRk1HQ3Y3amJXQzIvRDVlWm4KRGtQalFmK2U0OVB6UitmUzMraWdBREFLQmdncWhrak9QUVFEQWdOSUFEQkZBaUVBN3FEV2xFN2pGVWZzTjdHZQo3cFdoejliRDRmcDJCaGRGZkZJblZUSjUrbkVDSUNrQUpGWENyWFhTQk8yMjlDdTJNcFc1ODdKZGVIcUJQWWphCkY2Mm15NnFaCi0tLS0tRU5EIENFUlRJRklDQVRFIFJFUVVFU1QtLS0tLQo=
create:
  - spec.signerName: kubernetes.io/kube-apiserver-client
---
name: signers
as: [alice, "system:masters"]
setup:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "signer-${id}"}
    rules:
      - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval, certificatesigningrequests/status], verbs: [patch]}
      - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [example.com/*], verbs: [approve]}
      - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [example.org/a], verbs: [sign]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "signer-${id}"}
    roleRef: {kind: ClusterRole, name: "signer-${id}"}
    subjects: [{kind: User, name: "bob-${id}"}]
base:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  spec:
    signerName: example.com/a
    usages: [client auth]
    # For CN=bob.
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlISU1IQUNBUUF3RGpFTU1Bb0dBMVVFQXd3RFltOWlNRmt3RXdZSEtvWkl6ajBDQVFZSUtvWkl6ajBEQVFjRApRZ0FFSUVBek9BbE9GZUlOMU5ETUhnMjV1dDhaZUlQTkJ5NkQyOEFqSlhkK3JxVnA5MzJ2NTNYZCtWb2pMVFdYCkJUSVcxdGFzb3pKYTdTbWpYL3k3QTRNLzRhQUFNQW9HQ0NxR1NNNDlCQU1DQTBnQU1FVUNJUUNoRkJZTEk3N3QKWmxxdXNoYnlKaTBQLy9YdDREaFFOK2E0RUJPUjVheUFhd0lnRnZJUlF6THZrbHRibHUxQ0FON1dPeG5OWXoxUwpwWjJwK1Z3TXNsVnhneDg9Ci0tLS0tRU5EIENFUlRJRklDQVRFIFJFUVVFU1QtLS0tLQo=
vars:
  approved: {status: {conditions: [{type: Approved, status: "True"}]}}
  failed: {status: {conditions: [{type: Failed, status: "True"}]}}
steps:
  - {do: POST}
  - {do: POST, edit: {metadata.name: "${name}-org", spec.signerName: example.org/a}}
  - {name: approve by domain, do: "PATCH ${object}/approval?dryRun=All", as: ["bob-${id}"], body: "${approved}", until: 200}
  - {name: approve another, do: "PATCH ${object}-org/approval", as: ["bob-${id}"], body: "${approved}", code: 403}
  - {name: sign by name, do: "PATCH ${object}-org/status", as: ["bob-${id}"], body: "${failed}", code: 200}
  - {name: sign another, do: "PATCH ${object}/status", as: ["bob-${id}"], body: "${failed}", code: 403}
  - {name: leave the status alone, do: "PATCH ${object}/status", as: ["bob-${id}"], body: {}, code: 200}
