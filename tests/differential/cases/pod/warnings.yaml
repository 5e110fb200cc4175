name: warnings
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.nodeSelector:
      beta.kubernetes.io/arch: a
      beta.kubernetes.io/os: a
      beta.kubernetes.io/instance-type: a
      failure-domain.beta.kubernetes.io/region: a
      failure-domain.beta.kubernetes.io/zone: a
      app.kubernetes.io/created-by: a
      scheduler.alpha.kubernetes.io/preferAvoidPods: a
      node-role.kubernetes.io/master: a
  - template.spec.affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: beta.kubernetes.io/os, operator: Exists}]}]}
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: beta.kubernetes.io/os, operator: In, values: ["!"]}]}}]
      podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a}]}
      podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: a}}]}
    template.spec.topologySpreadConstraints: [{maxSkew: 1, topologyKey: beta.kubernetes.io/os, whenUnsatisfiable: DoNotSchedule}]
  - template.metadata.annotations:
      scheduler.alpha.kubernetes.io/critical-pod: ""
      security.alpha.kubernetes.io/sysctls: ""
      security.alpha.kubernetes.io/unsafe-sysctls: ""
      seccomp.security.alpha.kubernetes.io/pod: unconfined
      container.seccomp.security.alpha.kubernetes.io/app: unconfined
      container.apparmor.security.beta.kubernetes.io/app: unconfined
  - template.metadata.annotations: {container.apparmor.security.beta.kubernetes.io/app: unconfined}
    template.spec.securityContext.appArmorProfile.type: Unconfined
  - template.spec.hostAliases: [{ip: 192.0.2.1}, {ip: 192.0.2.1}, {ip: 192.000.2.1}]
    template.spec.dnsConfig.nameservers: ["::ffff:192.0.2.1"]
    template.spec.imagePullSecrets: [{name: a}, {name: a}, {name: ""}]
    template.spec.terminationGracePeriodSeconds: -1
  - template.spec.overhead: {memory: 1m}
    template.spec.containers.0.resources: {limits: {memory: 1.1Ki}, requests: {ephemeral-storage: 100m}}
    template.spec.containers.0.env: [{name: A, value: a}, {name: A, value: "$(A):b"}, {name: A, value: "$(A)"}, {name: A, value: c}]
  - template.spec.containers.0.ports: [{name: a, containerPort: 1, hostIP: 192.0.2.1}, {containerPort: 2}, {containerPort: 3, hostPort: 3}]
    template.spec.initContainers:
      - {name: b, image: a, ports: [{name: a, containerPort: 2}, {containerPort: 2, hostPort: 2}, {containerPort: 3, hostPort: 3, hostIP: 192.0.2.1}]}
  - template.spec.volumes:
      - {name: a, configMap: {name: c, items: [{key: k, path: a}, {key: k, path: a/b}, {key: k, path: ab}, {key: k, path: a/}]}}
      - {name: b, secret: {secretName: s, items: [{key: k, path: a}, {key: k, path: a}]}}
      - {name: c, downwardAPI: {items: [{path: a/b, fieldRef: {fieldPath: metadata.uid}}, {path: a, fieldRef: {fieldPath: metadata.uid}}]}}
      - {name: d, projected: {sources: [{}, {serviceAccountToken: {path: a}}, {secret: {name: s, items: [{key: k, path: a/b}]}}]}}
update:
  - template.spec.nodeSelector: {beta.kubernetes.io/os: a}
---
name: features that are off
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.hostnameOverride: a
    template.spec.volumes: [{name: a, image: {reference: a}}, {name: b, projected: {sources: [{clusterTrustBundle: {name: a, path: a}}]}}]
    template.spec.initContainers: [{name: a, image: a, restartPolicy: Never, lifecycle: {stopSignal: SIGTERM}}]
    template.spec.containers.0.volumeMounts: [{name: a, mountPath: /a}]
    template.spec.containers.0.restartPolicy: Always
    template.spec.containers.0.restartPolicyRules: [{action: Restart}]
