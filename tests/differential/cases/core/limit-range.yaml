base: {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, max: {cpu: "2"}, min: {memory: 1Mi}}]}}
create:
  - spec: null
  - spec.limits: [{type: Other}, {type: "a b"}, {type: example.com/a, max: {bad: "1"}}, {type: Other}]
  - spec.limits: [{type: Pod, default: {cpu: "1"}, defaultRequest: {bad: "1"}, max: {pods: "1", requests.a/b: "1"}}]
  - spec.limits: [{type: PersistentVolumeClaim}]
  - spec.limits.0: {type: Container, min: {cpu: "4"}, max: {cpu: "1"}, default: {cpu: "2"}, defaultRequest: {cpu: "3"}}
  - spec.limits.0.maxLimitRequestRatio: {cpu: 500m}
  - {spec.limits.0.min.cpu: 600m, spec.limits.0.maxLimitRequestRatio: {cpu: "4"}}
  - spec.limits.0: {type: Container, default: {example.com/a: "2"}, defaultRequest: {example.com/a: "1"}}
  - spec.limits.0.max.cpu: "1.0001"
update:
  - spec.limits.0.max.cpu: "1"
  - spec.limits.0.max.cpu: "3"
table: [{}]
