# The rules for containers, tried in a template so that no admission plugin has a say.
name: containers
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.containers: []
  - template: null
  - template.spec.containers: [{name: "", image: ""}, {name: A_b, image: " a "}, {name: A_b, image: a, imagePullPolicy: x, terminationMessagePolicy: x}]
  - template.spec.containers:
      - {name: a, image: app}
      - {name: b, image: "app:latest"}
      - {name: c, image: "localhost:5000/team/app"}
      - {name: d, image: "app@sha256:${a*64}"}
      - {name: e, image: "app:latest@sha256:${a*64}"}
      - {name: f, image: App}
      - {name: g, image: "${a*64}"}
      - {name: h, image: "Registry.example/app"}
      - {name: i, image: "app:"}
  - template.spec.containers.0.ports: [{name: http, containerPort: 80}, {containerPort: 53, protocol: UDP, hostPort: 53}]
  - template.spec.containers.0.ports:
      - {name: Not_A_Name, containerPort: 0}
      - {name: http, containerPort: 70000, hostPort: -1, protocol: tcp}
      - {name: http, containerPort: 80, hostPort: 80}
      - {name: "123", containerPort: 81, hostPort: 80}
  - {template.spec.hostNetwork: true, template.spec.containers.0.ports: [{containerPort: 80}, {containerPort: 81, hostPort: 82}]}
  - {template.spec.hostNetwork: true, template.spec.containers.0.ports: [{containerPort: 80}]}
  - template.spec.containers.0.env:
      - {name: "any name!", value: a}
      - {name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
      - {name: B, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['Example.com/Key']"}}}
      - {name: C, valueFrom: {fieldRef: {fieldPath: spec.host}}}
      - {name: D, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1024Ki}}}
      - {name: E, valueFrom: {resourceFieldRef: {resource: requests.hugepages-2Mi}}}
      - {name: F, valueFrom: {secretKeyRef: {name: s, key: k}}}
  - template.spec.containers.0.env:
      - {name: ""}
      - {name: a=b}
      - {name: A, valueFrom: {}}
      - {name: B, value: v, valueFrom: {fieldRef: {fieldPath: ""}}}
      - {name: C, valueFrom: {configMapKeyRef: {name: "", key: ""}, secretKeyRef: {name: A, key: a/b}}}
      - {name: D, valueFrom: {fileKeyRef: {volumeName: v, path: p, key: k}}}
  - template.spec.containers.0.env:
      - {name: A, valueFrom: {fieldRef: {apiVersion: v2, fieldPath: metadata.name}}}
      - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}
      - {name: C, valueFrom: {fieldRef: {fieldPath: status.phase}}}
      - {name: D, valueFrom: {fieldRef: {fieldPath: nothing}}}
      - {name: E, valueFrom: {fieldRef: {fieldPath: "spec.nodeName['a']"}}}
      - {name: F, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a b']"}}}
      - {name: G, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['']"}}}
  - template.spec.containers.0.env:
      - {name: A, valueFrom: {resourceFieldRef: {resource: ""}}}
      - {name: B, valueFrom: {resourceFieldRef: {resource: cpu}}}
      - {name: C, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 2m}}}
      - {name: D, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1m}}}
      - {name: E, valueFrom: {resourceFieldRef: {resource: limits.ephemeral-storage, divisor: "2"}}}
      - {name: F, valueFrom: {resourceFieldRef: {resource: limits.hugepages-1Gi, divisor: "2"}}}
  - template.spec.containers.0.envFrom: [{prefix: P_, configMapRef: {name: ends-}}, {secretRef: {name: s}}]
  - template.spec.containers.0.envFrom: [{prefix: "="}, {configMapRef: {name: ""}, secretRef: {name: A}}]
  - template.spec.containers.0.resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]
  - template.spec.restartPolicy: Never
    template.spec.containers.0.resizePolicy: [{resourceName: cpu, restartPolicy: x}, {resourceName: cpu, restartPolicy: ""}, {resourceName: gpu, restartPolicy: NotRequired}]
  - template.spec.initContainers:
      - {name: first, image: a, ports: [{containerPort: 1, hostPort: 1}]}
      - {name: sidecar, image: a, restartPolicy: Always, ports: [{containerPort: 2, hostPort: 1}], startupProbe: {exec: {command: [a]}}}
  - template.spec.initContainers:
      - {name: app, image: a, lifecycle: {}, livenessProbe: {}, readinessProbe: {}, startupProbe: {}}
      - {name: b, image: a, restartPolicy: Always, livenessProbe: {}, ports: [{containerPort: 1, hostPort: 1}, {containerPort: 2, hostPort: 1}]}
      - {name: b, image: a}
  - template.spec.ephemeralContainers: [{name: debug, image: a}]
update:
  - template.spec.containers.0.image: "app:2"
  - template.spec.containers.0.name: ""
  - metadata.labels: {a: b}
table:
  - {}
  - {template.metadata.labels: {b: c, a: b}, template.spec.containers.+: {name: log, image: log}}
---
name: probes
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.containers.0.livenessProbe: {httpGet: {port: http}}
    template.spec.containers.0.readinessProbe: {grpc: {port: 80}, successThreshold: 2}
    template.spec.containers.0.startupProbe: {tcpSocket: {port: 80}, terminationGracePeriodSeconds: 1}
    template.spec.containers.0.lifecycle: {postStart: {httpGet: {port: 80}}, preStop: {sleep: {seconds: 0}}}
  - template.spec.containers.0.livenessProbe: {exec: {}, httpGet: {port: 1}, tcpSocket: {port: 1}, grpc: {port: 1}, successThreshold: 2}
    template.spec.containers.0.readinessProbe: {grpc: {port: 0}, terminationGracePeriodSeconds: 0}
    template.spec.containers.0.startupProbe: {initialDelaySeconds: -1, timeoutSeconds: -1, periodSeconds: -1, successThreshold: -1, failureThreshold: -1}
  - template.spec.containers.0.livenessProbe: {httpGet: {port: "80", scheme: ftp, httpHeaders: [{name: "a b", value: c}]}}
    template.spec.containers.0.readinessProbe: {tcpSocket: {port: 65536}}
    template.spec.containers.0.lifecycle: {postStart: {}, preStop: {sleep: {seconds: 31}}}
  - template.spec.containers.0.lifecycle: {postStart: {tcpSocket: {port: 1}, sleep: {seconds: 1}}, preStop: {sleep: {seconds: -1}}}
---
name: resources
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.containers.0.resources:
      limits: {cpu: 0.0001, memory: 1.5Gi, hugepages-2Mi: 4Mi, example.com/gpu: 1, kubernetes.io/own: 500m}
      requests: {example.com/gpu: 1000m, ephemeral-storage: 1e9}
  - template.spec.containers.0.resources:
      limits: {gpu: 1, pods: 500m, "a b": 1, cpu: -1, example.com/gpu: 500m, requests.example.com/gpu: 1, storage: 1}
  - template.spec.containers.0.resources:
      limits: {cpu: 1, example.com/a: 2, hugepages-2Mi: 3Mi, hugepages-x: 1}
      requests: {cpu: 2, example.com/a: 1, example.com/b: 1, hugepages-1Gi: 1Gi}
  - template.spec.containers.0.resources: {limits: {hugepages-2Mi: 2Mi}}
  - template.spec.overhead: {cpu: -1, gpu: 1}
  - template.spec.resourceClaims: [{name: a, resourceClaimName: a}, {name: b, resourceClaimTemplateName: b}]
    template.spec.containers.0.resources.claims: [{name: a}, {name: b, request: one}, {name: b, request: two}]
  - template.spec.resourceClaims: [{name: a, resourceClaimName: a}, {name: b, resourceClaimTemplateName: b}]
    template.spec.containers.0.resources.claims:
      [{name: ""}, {name: a}, {name: a, request: r}, {name: b, request: R}, {name: b, request: R}, {name: b}, {name: c}]
  - template.spec.containers.0.resources.claims: [{name: a}]
  - template.spec.resourceClaims: [{name: ""}, {name: A, resourceClaimName: A, resourceClaimTemplateName: ""}, {name: A, resourceClaimName: a}]
  - template.spec.resources: {limits: {cpu: 2}, requests: {memory: 1Gi}}
  - template.spec.resources: {limits: {ephemeral-storage: 1, gpu: 1}, claims: [{name: a}]}
  - template.spec.resources: {limits: {cpu: 1, hugepages-2Mi: 2Mi}, requests: {cpu: 1}}
    template.spec.containers.0.resources: {limits: {cpu: 3, hugepages-2Mi: 4Mi}, requests: {cpu: 2}}
  - {template.spec.resources: {limits: {cpu: 1}}, template.spec.os: {name: windows}}
