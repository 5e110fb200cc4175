base: {apiVersion: resource.k8s.io/v1, kind: DeviceClass, spec: {selectors: [{cel: {expression: "true"}}]}}
create:
  - spec: {selectors: [{}], config: [{}]}
  - spec.extendedResourceName: bad
  - spec.selectors.0.cel.expression: not CEL
update:
  - spec.selectors: null
  - spec.config: [{opaque: {}}]
table: [{}]
---
base:
  apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  spec:
    driver: example.com
    nodeName: a
    pool: {name: a/b, resourceSliceCount: 1}
    devices: [{name: a, attributes: {v: {version: 1.0.0-rc.1+a}}, capacity: {memory: {value: 1Gi}}}]
create:
  - spec: null
  - {spec.nodeName: "", spec.allNodes: false, spec.pool.generation: -1}
  - {spec.nodeName: A, spec.allNodes: true, spec.nodeSelector: {}}
  - spec.devices: [{name: A}, {name: A, capacity: {a-b: {value: "1"}}}]
  - spec.devices.0.attributes: {a: {}, b: {int: 1, bool: true}, c: {version: "1.0"}, /: {string: "${a*65}"}}
  - spec.perDeviceNodeSelection: true
    spec.sharedCounters: [{name: a}]
    spec.devices.0: {name: a, nodeName: a, taints: [{key: a}], capacity: {a: {value: "1", requestPolicy: {}}}}
update:
  - spec.pool.generation: 1
  - spec.perDeviceNodeSelection: false
  - {spec.driver: other, spec.nodeName: b, spec.pool.name: other}
table: [{}]
steps:
  - {do: POST}
  - {do: "GET ${collection}?fieldSelector=spec.nodeName=a,spec.driver=example.com,metadata.name=${name}"}
