base:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}
create:
  - spec: null
  - spec: {type: Limited, exempt: {}}
  - {spec.type: Exempt, spec.exempt: {nominalConcurrencyShares: -1, lendablePercent: 101}}
  - spec.limited: {nominalConcurrencyShares: -1, lendablePercent: -1, borrowingLimitPercent: -1}
  - spec.limited.limitResponse.type: Reject
  - spec.limited.limitResponse.queuing: null
  - spec.limited.limitResponse.queuing: {queues: -1, handSize: -1, queueLengthLimit: -1}
  - spec.limited.limitResponse.queuing: {queues: 4}
  - spec.limited.limitResponse.queuing: {queues: 10000001}
  - metadata.name: exempt
  - metadata.name: catch-all
  - metadata.annotations: {flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares: ""}
update:
  - spec.limited.nominalConcurrencyShares: 0
  - spec.type: Other
subresources:
  status:
    - {status.conditions: [{type: a}], metadata.labels: {a: b}}
    - status.conditions: [{}, {type: a}, {type: a}]
table: [{}, {spec.limited.limitResponse: {type: Reject}}]
