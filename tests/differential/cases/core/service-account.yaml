base: {apiVersion: v1, kind: ServiceAccount}
create:
  - metadata.name: Bad
  - {secrets: [{name: a, kind: Secret, namespace: other}], imagePullSecrets: [{name: b}]}
  - metadata.annotations: {kubernetes.io/enforce-mountable-secrets: "true"}
update:
  - metadata.annotations: {kubernetes.io/enforce-mountable-secrets: "true"}
  - secrets: [{name: a, uid: u}]
  - metadata.finalizers: [plain]
table: [{secrets: [{name: a}]}]
steps: [{do: POST}, {do: DELETE}]
