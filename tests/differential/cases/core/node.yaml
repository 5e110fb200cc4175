base:
  apiVersion: v1
  kind: Node
  spec: {podCIDR: 10.244.0.0/24, providerID: a, taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}
  status: {capacity: {cpu: "1.0001", pods: "10"}}
create:
  - {spec.podCIDR: null, spec.podCIDRs: [10.244.0.1/24, "2001:db8::/64"]}
  - spec.podCIDRs: [10.245.0.0/24, "2001:db8::/64"]
  - spec.podCIDRs: [10.244.0.0/24, 10.245.0.0/24]
  - spec.podCIDR: bad
  - spec.taints.+: {key: "a b", value: "-"}
  - spec.taints.+: {key: a, effect: Other}
  - spec.taints.+: {key: node.kubernetes.io/not-ready, effect: NoSchedule}
  - status.capacity: {cpu: "-1", pods: 1500m}
  - status.nodeInfo.swap.capacity: 0
  - {spec.externalID: a, spec.configSource.configMap: {name: a}}
  - metadata.annotations: {scheduler.alpha.kubernetes.io/taints: '[{"key": "a"}]'}
  - metadata.annotations: {scheduler.alpha.kubernetes.io/taints: text, scheduler.alpha.kubernetes.io/preferAvoidPods: text}
  - metadata.annotations:
      scheduler.alpha.kubernetes.io/preferAvoidPods: '{"preferAvoidPods": [{}, {"podSignature": {"podController": {"controller": false}}}]}'
update:
  - spec.unschedulable: true
  - {spec.podCIDR: 10.245.0.0/24, spec.providerID: b, spec.externalID: a}
subresources:
  status:
    - status.addresses: [{type: InternalIP, address: 10.0.0.1}, {type: InternalIP, address: 10.0.0.1}]
    - status.allocatable.cpu: "-1"
    - {status.allocatable: null, status.config.error: a}
table:
  - {}
  - metadata.labels: {node-role.kubernetes.io/b: "", kubernetes.io/role: a}
    spec.unschedulable: true
    status:
      conditions: [{type: Ready, status: "True"}]
      addresses: [{type: InternalIP, address: 10.0.0.1}, {type: ExternalIP, address: 192.0.2.1}]
      nodeInfo: {kubeletVersion: v1.34.0, osImage: Linux, kernelVersion: "6", containerRuntimeVersion: "cri://1"}
  - status: {conditions: [{type: Ready, status: Unknown}]}
steps:
  - {do: POST}
  - {do: "GET ${collection}?fieldSelector=spec.unschedulable=false,metadata.name=${name}"}
