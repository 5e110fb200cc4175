name: containers
setup:
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: bounds}
    spec:
      limits:
        - {type: Container, min: {cpu: 100m}, max: {cpu: 2}, default: {cpu: 1, memory: 1Gi}, defaultRequest: {cpu: 500m}, maxLimitRequestRatio: {cpu: 2500m}}
        - {type: Pod, max: {memory: 3Gi}}
base:
  apiVersion: v1
  kind: Pod
  spec: {automountServiceAccountToken: false, containers: [{name: app, image: "app:1"}]}
create:
  - spec.initContainers: [{name: init, image: a, resources: {limits: {cpu: 1}}}]
  - spec.containers.0.resources.limits: {cpu: 1, memory: 1Gi}
  - spec.containers.0.resources.limits: {cpu: 3}
  - spec.containers.0.resources.limits: {cpu: 50m}
  - spec.containers.0.resources.requests: {cpu: 400m}
  - spec.containers.0.resources.requests: {cpu: 300m}
  - spec.containers.0.resources.requests: {cpu: 0}
  - spec.containers.0.resources.requests: {cpu: 1500m}
  - spec.containers.+: {name: big, image: a, resources: {limits: {memory: 3Gi}}}
  - spec.containers: [{name: a, image: a, resources: &large {limits: {cpu: 3}}}, {name: b, image: a, resources: *large}]
  - spec.resources.limits: {memory: 4Gi}
subresources:
  resize:
    - spec.containers.0.resources.limits.cpu: 1200m
    - spec.containers.0.resources.limits.cpu: 3
---
name: pods
setup:
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: bounds}
    spec: {limits: [{type: Pod, min: {cpu: 1}, max: {memory: 1Gi}, maxLimitRequestRatio: {cpu: 2}}]}
base:
  apiVersion: v1
  kind: Pod
  spec:
    automountServiceAccountToken: false
    containers: [{name: app, image: "app:1", resources: {limits: {cpu: 1, memory: 1Gi}}}]
create:
  - spec.containers.0.resources: {}
  - spec.containers.0.resources: {requests: {cpu: 1}, limits: {memory: 1Gi}}
  - spec.containers.+: {name: b, image: a, resources: {requests: {memory: 1}}}
  - spec.containers: [{name: a, image: a, resources: {limits: {cpu: 500m, memory: 1}}}, {name: b, image: a, resources: {requests: {cpu: 1}}}]
---
name: claims
setup:
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: bounds}
    spec: {limits: [{type: PersistentVolumeClaim, min: {storage: 1Gi}, max: {storage: 2Gi}}]}
base:
  apiVersion: v1
  kind: PersistentVolumeClaim
  spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}
create:
  - spec.resources.requests.storage: 1G
  - spec.resources.requests.storage: 3Gi
