base:
  apiVersion: apps/v1
  kind: Deployment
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
  - {spec.replicas: 0, spec.revisionHistoryLimit: 0, spec.paused: true, spec.strategy.type: Recreate, status.replicas: 1}
  - {spec.replicas: -1, spec.revisionHistoryLimit: -1, spec.progressDeadlineSeconds: -1, spec.minReadySeconds: -1}
  - spec.minReadySeconds: 600
  - spec.strategy.type: x
  - spec.strategy: {type: Recreate, rollingUpdate: {}}
  - spec.strategy.rollingUpdate: {maxSurge: 200%}
  - spec.strategy.rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}
  - spec.strategy.rollingUpdate: {maxSurge: -1, maxUnavailable: 101%}
  - spec.strategy.rollingUpdate: {maxSurge: "1", maxUnavailable: a%}
update:
  - spec.template.spec.containers.0.image: "app:2"
  - spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}
  - spec.selector.matchExpressions: [{key: app, operator: Exists}]
  - metadata.annotations.note: a
  - spec.minReadySeconds: -1
replace:
  - spec.replicas: 2
subresources:
  status:
    - {status: {replicas: 2, updatedReplicas: 2, readyReplicas: 1, terminatingReplicas: 1, collisionCount: 1}, spec.replicas: 5, metadata.labels: {a: b}}
    - metadata.annotations.note: a
    - status: {observedGeneration: -1, replicas: -1, updatedReplicas: -1, readyReplicas: -1, availableReplicas: -1, unavailableReplicas: -1, collisionCount: -1}
    - status.replicas: -1
    - status: {replicas: 1, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 3}
  scale:
    - spec.replicas: 3
    - spec.replicas: 0
    - spec.replicas: -1
table:
  - {}
  - {spec.selector.matchExpressions: [{key: app, operator: In, values: [web, api]}], status: {replicas: 3, updatedReplicas: 3, readyReplicas: 2, availableReplicas: 1}}
steps:
  - do: POST
  - {do: "PATCH ${object}/status", body: {status: {collisionCount: 2}}}
  - {do: "PATCH ${object}/status", body: {status: {collisionCount: 1}}, code: 422}
  - {do: "PATCH ${object}/status", body: {status: {collisionCount: null}}, code: 422}
  - do: DELETE
