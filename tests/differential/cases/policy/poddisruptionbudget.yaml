base:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
create:
  - spec: null
  - metadata.name: Not_A_Subdomain
  - spec: {maxUnavailable: 100%, selector: {}, unhealthyPodEvictionPolicy: AlwaysAllow}
  - spec: {minAvailable: -1, maxUnavailable: 101%, selector: {matchLabels: {"!": a}}, unhealthyPodEvictionPolicy: x}
  - spec.minAvailable: half
update:
  - {spec.minAvailable: 50%, spec.selector.matchLabels.app: other}
  - spec.maxUnavailable: 1
replace:
  - spec.minAvailable: 2
subresources:
  status:
    - status: {disruptionsAllowed: 1, currentHealthy: 2, desiredHealthy: 1, expectedPods: 2}
    - status: {disruptionsAllowed: -1, currentHealthy: -1, desiredHealthy: -1, expectedPods: -1}
    - status.conditions: [{type: A, status: x, reason: "", message: "", lastTransitionTime: "2001-01-01T00:00:00Z"}]
table:
  - {}
  - {spec: {maxUnavailable: 10%}, status: {disruptionsAllowed: 2}}
