base:
  apiVersion: v1
  kind: ReplicationController
  spec:
    template:
      metadata: {labels: {app: web}}
      spec: {containers: [{name: app, image: "app:1"}]}
create:
  - spec: null
  - spec.template.metadata: null
  - spec.selector: {app: other}
  - {metadata.name: a.b, metadata.labels: {own: label}, spec.replicas: 0}
  - {spec.replicas: -1, spec.minReadySeconds: -1}
  - {spec.template.spec.restartPolicy: Never, spec.template.spec.activeDeadlineSeconds: 1, spec.template.spec.containers.0.image: ""}
update:
  - {spec.selector.app: other, spec.template.metadata.labels.app: other}
  - spec.template: null
  - metadata.labels: null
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
