# A tenant's controller writes the status of a quota that has limits, so the base has none.
base: {apiVersion: v1, kind: ResourceQuota, spec: {}}
create:
  - spec.hard: {pods: "5", limits.cpu: "1.0001"}
  - spec.hard: {bad: "1", storage: "1", pods: 1500m, cpu: "-1", count/pods: "1", requests.hugepages-2Mi: "1"}
  - spec.scopes: [PriorityClass, Terminating]
  - {spec.hard: {limits.cpu: "1"}, spec.scopes: [Other, BestEffort, NotBestEffort]}
  - {spec.hard: {pods: "5"}, spec.scopes: [VolumeAttributesClass]}
  - spec.scopeSelector.matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}]
  - spec.scopeSelector.matchExpressions:
      - {scopeName: Other, operator: Other}
      - {scopeName: BestEffort, operator: In}
      - {scopeName: NotBestEffort, operator: Exists, values: [a]}
update:
  - spec.hard.pods: "6"
  - spec.scopes: [Terminating]
subresources:
  status:
    - status: {hard: {pods: "5"}, used: {pods: "1"}}
    - status: {hard: {bad: "5"}, used: {pods: "-1"}}
mask: [rows.*.object.metadata.managedFields]
table:
  - {}
  - spec.hard: &hard {secrets: "5", cpu: "1", limits.cpu: "2"}
    status: {hard: *hard, used: {secrets: "0", cpu: "0", limits.cpu: "0"}}
