name: scheduling
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - merge: {template: {spec: {restartPolicy: x, serviceAccountName: A, nodeName: A, priorityClassName: A, runtimeClassName: "", preemptionPolicy: x, activeDeadlineSeconds: 0}}}
  - merge: {template: {spec: {preemptionPolicy: "", activeDeadlineSeconds: 2147483648, nodeSelector: {"!": "!"}}}}
  - template.spec.serviceAccount: old
  - {template.spec.serviceAccount: old, template.spec.serviceAccountName: new}
  - {template.spec.readinessGates: [{conditionType: "!"}], template.spec.schedulingGates: [{name: ""}, {name: a}, {name: a}]}
  - template.spec.tolerations: [{operator: Exists}, {key: a, value: b, effect: NoExecute, tolerationSeconds: 1}]
  - template.spec.tolerations:
      [{}, {key: "!", value: "!${a*63}"}, {key: a, operator: Exists, value: b}, {key: a, operator: x, effect: x}, {key: a, tolerationSeconds: 1}]
  - template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution: {}
  - template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms:
      - {}
      - matchExpressions: [{key: a, operator: Gt, values: ["1"]}, {key: a, operator: Exists}]
        matchFields: [{key: metadata.name, operator: NotIn, values: [a]}]
  - template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms:
      - matchExpressions: [{key: "!", operator: In}, {key: a, operator: Exists, values: ["!"]}, {key: a, operator: Lt}, {key: a, operator: x}]
        matchFields: [{key: a, operator: Exists}, {key: metadata.name, operator: In, values: [a, B]}]
  - template.spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution:
      [{weight: 0, preference: {}}, {weight: 101, preference: {matchExpressions: [{key: a, operator: In}]}}]
  - template.spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: "", namespaces: [A], labelSelector: {matchLabels: {"!": a}}, namespaceSelector: {matchExpressions: [{key: a, operator: x}]}}
      - {topologyKey: a, matchLabelKeys: [a], mismatchLabelKeys: [a]}
  - template.spec.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 0
        podAffinityTerm:
          topologyKey: "!"
          matchLabelKeys: ["!", a]
          mismatchLabelKeys: ["?"]
          labelSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: Exists}]}
  - template.spec.topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, minDomains: 2, labelSelector: {}, matchLabelKeys: [a]}]
  - template.spec.topologySpreadConstraints:
      - {maxSkew: 0, topologyKey: "", whenUnsatisfiable: x, minDomains: 0, nodeAffinityPolicy: x, nodeTaintsPolicy: x, matchLabelKeys: [a]}
      - {maxSkew: 1, topologyKey: a, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {a: "!"}}}
      - {maxSkew: 1, topologyKey: a, whenUnsatisfiable: ScheduleAnyway}
---
name: dns
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - merge: {template: {spec: {dnsPolicy: x, hostname: a.b, subdomain: A, hostAliases: [{ip: a, hostnames: [A]}]}}}
  - template.spec.dnsPolicy: None
  - {template.spec.dnsPolicy: None, template.spec.dnsConfig: {searches: [A]}}
  - {template.spec.dnsPolicy: None, template.spec.dnsConfig: {nameservers: [192.0.2.1], searches: [., example.com., _srv.example], options: [{name: ndots, value: "2"}]}}
  - template.spec.dnsConfig: {nameservers: [192.0.2.1, "::1", a, ""], searches: [A, "${a*2048}"], options: [{value: a}]}
  - template.spec.dnsConfig.searches: [a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a]
