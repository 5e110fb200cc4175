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
  - spec.devices.0.attributes: {a0: {}, a1: {}, a2: {}, a3: {}, a4: {}, a5: {}, a6: {}, a7: {}, a8: {}, a9: {}, a10: {}, a11: {}, a12: {}, a13: {}, a14: {}, a15: {}, a16: {}, a17: {}, a18: {}, a19: {}, a20: {}, a21: {}, a22: {}, a23: {}, a24: {}, a25: {}, a26: {}, a27: {}, a28: {}, a29: {}, a30: {}, a31: {}}
  - spec.pool.name: ${a*200}/${a*200}
update:
  - spec.pool.generation: 1
  - spec.perDeviceNodeSelection: false
  - {spec.driver: other, spec.nodeName: b, spec.pool.name: other}
table: [{}]
steps:
  - {do: POST}
  - {do: "GET ${collection}?fieldSelector=spec.nodeName=a,spec.driver=example.com,metadata.name=${name}"}
