base: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 5}
create:
  - {value: 1000000001, preemptionPolicy: Other}
  - preemptionPolicy: ""
  - metadata.name: system-other
  - metadata.name: system-node-critical
  - {metadata.name: system-cluster-critical, value: 2000000000, globalDefault: true}
update:
  - description: a
  - {value: 6, preemptionPolicy: Never}
table: [{}]
