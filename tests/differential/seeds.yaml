# What generated cases start from.
base:
  apiVersion: v1
  kind: Pod
  spec:
    containers: [{name: web, image: i, env: [{name: a, value: b}], resources: {limits: {cpu: 1}}}]
    volumes: [{name: a, emptyDir: {}}]
    securityContext: {runAsUser: 1}
create: [{}]
---
base:
  apiVersion: v1
  kind: Service
  spec: {selector: {app: web}, ports: [{name: web, port: 80}]}
create: [{}]
---
base:
  apiVersion: v1
  kind: ConfigMap
  data: {a: b}
create: [{}]
---
base:
  apiVersion: v1
  kind: Secret
  data: {a: Yg==}
create: [{}]
---
base:
  apiVersion: v1
  kind: PersistentVolumeClaim
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
create: [{}]
---
base:
  apiVersion: v1
  kind: LimitRange
  spec: {limits: [{type: Container, max: {cpu: 2}}]}
create: [{}]
---
base:
  apiVersion: apps/v1
  kind: Deployment
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: i, ports: [{containerPort: 80}]}]}}
create: [{}]
---
base:
  apiVersion: apps/v1
  kind: StatefulSet
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: i, ports: [{containerPort: 80}]}]}}
create: [{}]
---
base:
  apiVersion: apps/v1
  kind: DaemonSet
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: i, ports: [{containerPort: 80}]}]}}
create: [{}]
---
base:
  apiVersion: batch/v1
  kind: Job
  metadata: {labels: {app: web}}
  spec:
    template: {spec: {restartPolicy: Never, containers: [{name: web, image: i}]}}
create: [{}]
---
base:
  apiVersion: batch/v1
  kind: CronJob
  spec:
    schedule: "0 0 1 1 *"
    jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: web, image: i}]}}}}
create: [{}]
---
base:
  apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 2}
create: [{}]
---
base:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  spec: {selector: {matchLabels: {app: web}}}
create: [{}]
---
base:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  spec:
    rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]
create: [{}]
---
base:
  apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  spec: {podSelector: {}, ingress: [{ports: [{port: 80}], from: [{podSelector: {}}]}]}
create: [{}]
---
base:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  addressType: IPv4
  endpoints: [{addresses: [10.1.2.3]}]
create: [{}]
---
base:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  roleRef: {kind: ClusterRole, name: view}
  subjects: [{kind: User, name: a}]
create: [{}]
