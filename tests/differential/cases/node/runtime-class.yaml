base: {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: runc}
create:
  - {handler: null, overhead.podFixed: {cpu: "-1", bad: "1"}}
  - {overhead.podFixed: {cpu: "1.0001"}, scheduling.nodeSelector: {beta.kubernetes.io/os: linux}}
  - scheduling: {nodeSelector: {a: "-"}, tolerations: [{key: a}, {key: a}, {operator: Other}]}
  - metadata.finalizers: [plain]
update:
  - overhead.podFixed: {cpu: "1"}
  - handler: other
replace: [{}]
table: [{}]
