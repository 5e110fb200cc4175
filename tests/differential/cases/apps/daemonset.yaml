base:
  apiVersion: apps/v1
  kind: DaemonSet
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
  - metadata.annotations: {deprecated.daemonset.template.generation: "7"}
  - {spec.revisionHistoryLimit: -1, spec.minReadySeconds: -1}
  - spec.updateStrategy.type: OnDelete
  - spec.updateStrategy: {type: OnDelete, rollingUpdate: {}}
  - spec.updateStrategy.type: x
  - spec.updateStrategy.rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  - spec.updateStrategy.rollingUpdate: {maxSurge: 101%, maxUnavailable: -1}
  - spec.updateStrategy.rollingUpdate: {maxUnavailable: 0}
update:
  - spec.template.spec.containers.0.image: "app:2"
  - spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}
  - spec.selector.matchExpressions: [{key: app, operator: Exists}]
  - metadata.annotations.note: a
  - spec.minReadySeconds: -1
  - metadata.annotations: {deprecated.daemonset.template.generation: "7"}
replace:
  - spec.minReadySeconds: 1
subresources:
  status:
    - status: {desiredNumberScheduled: 2, numberReady: 1}
    - status: {currentNumberScheduled: -1, numberMisscheduled: -1, desiredNumberScheduled: -1, numberReady: -1, observedGeneration: -1}
    - status: {updatedNumberScheduled: -1, numberAvailable: -1, numberUnavailable: -1, collisionCount: -1}
table:
  - {}
  - spec.template.spec.nodeSelector: {disk: fast}
    status: {desiredNumberScheduled: 5, currentNumberScheduled: 4, numberReady: 3, updatedNumberScheduled: 2, numberAvailable: 1}
