base:
  apiVersion: apps/v1
  kind: StatefulSet
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: {containers: [{name: app, image: "app:1"}]}
    volumeClaimTemplates:
      - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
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
  - {spec.template.spec.containers.0.volumeMounts: [{name: data, mountPath: /data}], spec.template.spec.volumes: [{name: data, nfs: {}}], spec.template.spec.hostname: A}
  - {spec.replicas: -1, spec.minReadySeconds: -1, spec.ordinals.start: -1, spec.serviceName: A, spec.podManagementPolicy: x}
  - {spec.revisionHistoryLimit: -1, spec.volumeClaimTemplates.0.spec.resources.requests.storage: 1100m}
  - spec.volumeClaimTemplates.0.spec: {}
  - spec.volumeClaimTemplates.0.metadata: {}
  - spec.persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
  - spec.persistentVolumeClaimRetentionPolicy: {whenScaled: x, whenDeleted: x}
  - spec.updateStrategy.type: RollingUpdate
  - spec.updateStrategy.type: OnDelete
  - spec.updateStrategy.type: x
  - spec.updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}}
  - spec.updateStrategy: {type: OnDelete, rollingUpdate: {}}
  - spec.updateStrategy.rollingUpdate.partition: -1
update:
  - spec.template.spec.containers.0.image: "app:2"
  - spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}
  - spec.selector.matchExpressions: [{key: app, operator: Exists}]
  - metadata.annotations.note: a
  - spec.minReadySeconds: -1
  - {spec.replicas: 2, spec.ordinals.start: 1, spec.revisionHistoryLimit: -1, spec.persistentVolumeClaimRetentionPolicy.whenScaled: Delete}
  - spec.serviceName: other
  - spec.podManagementPolicy: Parallel
  - spec.volumeClaimTemplates.0.spec.resources.requests.storage: 2Gi
  - spec.volumeClaimTemplates.0.spec.resources.requests.storage: 1073741824
replace:
  - spec.replicas: 2
subresources:
  status:
    - status: {replicas: 2, currentReplicas: 1, currentRevision: a}
    - status: {observedGeneration: -1, replicas: -1, currentReplicas: -1, updatedReplicas: -1, readyReplicas: -1, availableReplicas: -1, collisionCount: -1}
    - status: {replicas: 1, currentReplicas: 2, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 3}
  scale:
    - spec.replicas: 3
    - spec.replicas: 0
    - spec.replicas: -1
table:
  - {}
  - status: {replicas: 1, readyReplicas: 1}
