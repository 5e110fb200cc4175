name: mirror pods
base:
  apiVersion: v1
  kind: Pod
  metadata: {annotations: {kubernetes.io/config.mirror: a}}
  spec: {nodeName: node, containers: [{name: app, image: "app:1"}]}
create:
  - spec.serviceAccountName: default
  - spec.imagePullSecrets: [{name: a}]
  - spec.containers.0.envFrom: [{secretRef: {name: a}}]
  - spec.volumes: [{name: v, secret: {secretName: a}}]
  - spec.volumes: [{name: v, csi: {driver: a, nodePublishSecretRef: {name: a}}}]
  - spec.volumes: [{name: v, projected: {sources: [{secret: {name: a}}]}}]
  - spec.volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]
---
name: mountable secrets
setup:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: strict, annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}
    automountServiceAccountToken: false
    secrets: [{name: listed}]
    imagePullSecrets: [{name: registry}]
base: {apiVersion: v1, kind: Pod, spec: {serviceAccountName: strict, containers: [{name: app, image: "app:1"}]}}
create:
  - spec.serviceAccountName: missing
  - spec.volumes: [{name: v, secret: {secretName: listed}}]
  - spec.volumes: [{name: v, secret: {secretName: other}}]
  - spec.containers.0.env: [{name: A, valueFrom: {secretKeyRef: {name: other, key: a}}}]
  - spec.initContainers: [{name: init, image: a, envFrom: [{secretRef: {name: other}}]}]
  - spec.imagePullSecrets: [{name: registry}, {name: listed}]
subresources:
  ephemeralcontainers:
    - spec.ephemeralContainers: [{name: debug, image: a, envFrom: [{secretRef: {name: listed}}]}]
    - spec.ephemeralContainers: [{name: debug, image: a, envFrom: [{secretRef: {name: other}}]}]
