name: security
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.securityContext:
      {runAsUser: 0, fsGroup: 1, supplementalGroups: [2], sysctls: [{name: net/ipv4/a_b, value: "1"}], seccompProfile: {type: Localhost, localhostProfile: a}, seLinuxChangePolicy: Recursive}
  - template.spec.securityContext:
      {runAsUser: -1, runAsGroup: 2147483648, fsGroup: -1, supplementalGroups: [1, -1], fsGroupChangePolicy: x, supplementalGroupsPolicy: x, seLinuxChangePolicy: MountOption}
  - {template.spec.shareProcessNamespace: true, template.spec.hostPID: true}
  - template.spec.securityContext.sysctls: [{name: "", value: a}, {name: A, value: a}, {name: a.b, value: a}, {name: a.b, value: a}, {name: "${a*254}", value: a}]
  - template.spec.hostNetwork: true
    template.spec.hostIPC: true
    template.spec.securityContext.sysctls:
      [{name: net.a, value: a}, {name: net/b, value: a}, {name: kernel.sem, value: a}, {name: kernel.shmmax, value: a}, {name: kernel.msg_next_id, value: a}, {name: fs.mqueue.a, value: a}, {name: net, value: a}]
  - {template.spec.hostUsers: false, template.spec.hostNetwork: true, template.spec.hostPID: true, template.spec.hostIPC: true}
  - {template.spec.hostUsers: false, template.spec.containers.0.securityContext.procMount: Unmasked}
  - template.spec.containers:
      - {name: a, image: a, securityContext: {runAsUser: -1, runAsGroup: -1, procMount: x}}
      - {name: b, image: a, securityContext: {procMount: Unmasked, allowPrivilegeEscalation: false, privileged: true, capabilities: {add: [CAP_SYS_ADMIN]}}}
  - template.spec.containers:
      - {name: a, image: a, securityContext: {seccompProfile: {type: ""}, appArmorProfile: {type: ""}}}
      - {name: b, image: a, securityContext: {seccompProfile: {type: x, localhostProfile: a}, appArmorProfile: {type: x, localhostProfile: a}}}
      - {name: c, image: a, securityContext: {seccompProfile: {type: Localhost}, appArmorProfile: {type: Localhost}}}
      - {name: d, image: a, securityContext: {seccompProfile: {type: Localhost, localhostProfile: /a}, appArmorProfile: {type: Localhost, localhostProfile: " ${a*4095}"}}}
      - {name: e, image: a, securityContext: {appArmorProfile: {type: Unconfined, localhostProfile: a}}}
  - template.metadata.annotations:
      seccomp.security.alpha.kubernetes.io/pod: x
      container.seccomp.security.alpha.kubernetes.io/app: localhost/../a
      container.apparmor.security.beta.kubernetes.io/other: x
      controller.kubernetes.io/pod-deletion-cost: "+1"
      kubernetes.io/config.mirror: a
      scheduler.alpha.kubernetes.io/tolerations: '[{"operator": "x"}]'
  - template.metadata.annotations: {controller.kubernetes.io/pod-deletion-cost: "-10", pod.beta.kubernetes.io/init-containers: a}
  - template.metadata: {labels: {"!": "!"}, annotations: {"!": a}}
  - template.metadata.annotations:
      seccomp.security.alpha.kubernetes.io/pod: unconfined
      container.seccomp.security.alpha.kubernetes.io/app: localhost/a
      container.apparmor.security.beta.kubernetes.io/app: runtime/default
    template.spec.securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: Unconfined}}
    template.spec.containers.0.securityContext.seccompProfile: {type: Localhost, localhostProfile: b}
  - template.metadata.annotations: {seccomp.security.alpha.kubernetes.io/pod: docker/default}
    template.spec.securityContext.seccompProfile.type: RuntimeDefault
---
name: windows
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {os: {name: windows}, containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.os.name: ""
  - template.spec.os.name: plan9
  - {template.spec.os.name: linux, template.spec.securityContext.windowsOptions: {}, template.spec.containers.0.securityContext.windowsOptions: {}}
  - {template.spec.hostUsers: true, template.spec.hostPID: true, template.spec.hostIPC: true, template.spec.shareProcessNamespace: false}
  - template.spec.securityContext:
      appArmorProfile: {type: Unconfined}
      seccompProfile: {type: Unconfined}
      seLinuxOptions: {}
      fsGroup: 1
      fsGroupChangePolicy: Always
      sysctls: [{name: a, value: a}]
      runAsUser: 1
      runAsGroup: 1
      supplementalGroups: [1]
      supplementalGroupsPolicy: Merge
      seLinuxChangePolicy: Recursive
  - template.spec.containers.0.securityContext:
      appArmorProfile: {type: Unconfined}
      seccompProfile: {type: Unconfined}
      seLinuxOptions: {}
      capabilities: {}
      readOnlyRootFilesystem: false
      privileged: false
      allowPrivilegeEscalation: true
      procMount: Default
      runAsUser: 1
      runAsGroup: 1
  - {template.spec.hostNetwork: true, template.spec.securityContext.windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}}
  - template.spec.securityContext.windowsOptions.hostProcess: true
    template.spec.containers.+: {name: b, image: a, securityContext: {windowsOptions: {hostProcess: false}}}
  - template.spec.containers:
      - {name: a, image: a, securityContext: {windowsOptions: {gmsaCredentialSpecName: A, gmsaCredentialSpec: "", runAsUserName: ""}}}
      - {name: b, image: a, securityContext: {windowsOptions: {gmsaCredentialSpec: "${a*65537}", runAsUserName: "a\tb"}}}
      - {name: c, image: a, securityContext: {windowsOptions: {runAsUserName: 'a\b\c'}}}
      - {name: d, image: a, securityContext: {windowsOptions: {runAsUserName: '${a*256}\'}}}
      - {name: e, image: a, securityContext: {windowsOptions: {runAsUserName: '.a\. .'}}}
      - {name: f, image: a, securityContext: {windowsOptions: {runAsUserName: 'Long-Domain.Example.Com\${a*104}@'}}}
