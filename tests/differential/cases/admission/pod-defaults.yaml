name: tolerations
base: {apiVersion: v1, kind: Pod, spec: {automountServiceAccountToken: false, containers: [{name: app, image: "app:1"}]}}
create:
  - spec.tolerations: [{operator: Exists}]
  - spec.tolerations: [{operator: Exists, effect: NoSchedule}]
  - spec.tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]
  - spec.tolerations: [{key: node.kubernetes.io/unreachable, value: other}]
update:
  - {spec.tolerations: null, spec.priority: null, spec.preemptionPolicy: null}
---
name: new nodes
base: {apiVersion: v1, kind: Node}
create:
  - spec.taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule, value: mine}]
  - spec.taints: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]
update:
  - spec.taints: null
---
name: priority
setup:
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: "calm-${id}"}, value: 7, preemptionPolicy: Never}
base: {apiVersion: v1, kind: Pod, spec: {automountServiceAccountToken: false, containers: [{name: app, image: "app:1"}]}}
vars:
  class: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: "usual-${id}"}, value: 3, globalDefault: true}
steps:
  - {name: named, do: "POST ?dryRun=All", edit: {spec.priorityClassName: "calm-${id}"}, until: 201}
  - {name: same value, do: "POST ?dryRun=All", edit: {spec.priorityClassName: "calm-${id}", spec.priority: 7}}
  - {name: other value, do: POST, edit: {spec.priorityClassName: "calm-${id}", spec.priority: 8}, code: 403}
  - {name: other policy, do: POST, edit: {spec.preemptionPolicy: Never}, code: 403}
  - {name: missing, do: POST, edit: {spec.priorityClassName: missing}, code: 403}
  - {name: system, do: "POST ?dryRun=All", edit: {spec.priorityClassName: system-node-critical}}
  - {name: a default, do: POST, body: "${class}"}
  - {name: a second default, do: "POST ?dryRun=All", body: "${class}", edit: {metadata.name: "rival-${id}"}, until: 403}
  - {name: made a second default, do: "PATCH /apis/scheduling.k8s.io/v1/priorityclasses/calm-${id}", body: {globalDefault: true}, code: 403}
  - {name: the default changed, do: PATCH, body: "${class}", edit: {description: usual}, code: 200}
  - {name: by default, do: "POST ?dryRun=All"}
  - {name: no default, do: "DELETE /apis/scheduling.k8s.io/v1/priorityclasses/usual-${id}"}
  - {name: back to zero, do: "POST ?dryRun=All", edit: {spec.priority: 0}, until: 201}
---
name: runtime class
setup:
  - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: "bare-${id}"}, handler: runc}
  - apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata: {name: "boxed-${id}"}
    handler: box
    overhead: {podFixed: {cpu: 250m, memory: 1Gi}}
    scheduling:
      nodeSelector: {box: "yes"}
      tolerations: [{key: box, operator: Exists}, {key: a, operator: Equal, value: b}]
base:
  apiVersion: v1
  kind: Pod
  spec: {automountServiceAccountToken: false, runtimeClassName: "boxed-${id}", containers: [{name: app, image: "app:1"}]}
create:
  - spec.runtimeClassName: missing
  - spec.runtimeClassName: bare-${id}
  - {spec.runtimeClassName: "bare-${id}", spec.overhead: {cpu: 1}}
  - {spec.runtimeClassName: null, spec.overhead: {cpu: 1}}
  - spec.overhead: {cpu: 250m, memory: "1073741824"}
  - spec.overhead: {cpu: 250m}
  - spec.nodeSelector: {disk: ssd}
  - spec.nodeSelector: {box: "no"}
  - spec.tolerations: [{key: box, operator: Equal, value: a}, {key: a, operator: Equal, value: b}, {key: c}, {key: c}]
  - spec.tolerations: [{operator: Exists}]
