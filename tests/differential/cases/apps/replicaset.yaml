base:
  apiVersion: apps/v1
  kind: ReplicaSet
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: {containers: [{name: app, image: "app:1"}]}
create:
  - spec: null
  - spec.selector: null
  - spec.selector: {}
  - spec.selector.matchLabels.app: other
  - spec.selector.matchLabels.app: "!"
  - spec.selector.matchExpressions: [{key: a, operator: x}]
  - spec.template.metadata: null
  - {spec.template.spec.restartPolicy: Never, spec.template.spec.activeDeadlineSeconds: 1, spec.template.spec.containers.0.image: ""}
  - {metadata.name: a.b, spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}}
  - {spec.replicas: -1, spec.minReadySeconds: -1}
update:
  - spec.template.spec.containers.0.image: "app:2"
  - spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}
  - spec.selector.matchExpressions: [{key: app, operator: Exists}]
  - metadata.annotations.note: a
  - spec.minReadySeconds: -1
subresources:
  status:
    - status: {replicas: 2, fullyLabeledReplicas: 2, readyReplicas: 1, observedGeneration: 1}
    - status: {observedGeneration: -1, replicas: -1, fullyLabeledReplicas: -1, readyReplicas: -1, availableReplicas: -1}
    - status: {replicas: 1, fullyLabeledReplicas: 2, readyReplicas: 2, availableReplicas: 3}
  scale:
    - spec.replicas: 3
    - spec.replicas: 0
    - spec.replicas: -1
table:
  - {}
  - status: {replicas: 3, readyReplicas: 2}
steps:
  - do: POST
  - {do: "GET ${collection}?fieldSelector=status.replicas=0", accept: table}
  - {do: "GET ${collection}?fieldSelector=status.replicas=1", accept: table}
