name: job
base:
  apiVersion: batch/v1
  kind: Job
  metadata: {labels: {team: data}}
  spec:
    template:
      spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}
create:
  - spec: null
  - metadata.name: a.b
  - metadata.name: ${a*64}
  - metadata.labels: null
  - {metadata.labels: null, spec.template.metadata.labels: {app: web}}
  - spec.template.metadata.labels: {team: data}
  - spec.template.metadata.labels: {job-name: other, batch.kubernetes.io/controller-uid: other}
  - spec.selector: {matchLabels: {app: web}}
  - {spec.manualSelector: true, spec.selector: {matchLabels: {app: web}}, spec.template.metadata.labels: {app: web}}
  - {spec.manualSelector: true, spec.selector: {matchLabels: {app: "!"}}}
  - spec.manualSelector: true
  - spec.parallelism: 2
  - spec.completions: 2
  - merge: {spec: {parallelism: -1, completions: -1, activeDeadlineSeconds: -1, backoffLimit: -1, ttlSecondsAfterFinished: -1, backoffLimitPerIndex: -1, maxFailedIndexes: -1}}
  - {spec.maxFailedIndexes: 1, spec.completionMode: x, spec.podReplacementPolicy: x, spec.successPolicy: {rules: []}}
  - spec.managedBy: example.com/queue
  - spec.managedBy: ${a*64}
  - spec.managedBy: A/b c
  - spec.managedBy: ""
  - spec.template.spec.restartPolicy: x
  - spec.podFailurePolicy.rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}, {action: FailJob, onExitCodes: {containerName: app, operator: In, values: [1, 2]}}]
  - {spec.podFailurePolicy.rules: [], spec.template.spec.restartPolicy: OnFailure, spec.podReplacementPolicy: TerminatingOrFailed}
  - spec.podFailurePolicy.rules:
      - {action: ""}
      - {action: x, onExitCodes: {operator: "", containerName: other, values: []}, onPodConditions: [{type: "!", status: x}]}
      - {action: FailIndex, onExitCodes: {operator: In, values: [2, 0, 2]}}
      - {action: Count, onExitCodes: {operator: x, values: [0]}}
update:
  - {spec.parallelism: 3, spec.suspend: true, spec.backoffLimit: 1, spec.ttlSecondsAfterFinished: 1, spec.activeDeadlineSeconds: 1}
  - {spec.completions: 2, spec.managedBy: a.b/c, spec.podFailurePolicy: {rules: []}}
  - {spec.completionMode: Indexed, spec.backoffLimitPerIndex: 1, spec.successPolicy.rules: [{succeededCount: 1}]}
  - spec.template.spec.nodeSelector: {a: b}
  - spec.template.metadata.labels: null
  - spec.selector.matchLabels.a: b
  - metadata.labels: null
replace:
  - spec.parallelism: 2
subresources:
  status:
    - status: {active: 2, ready: 1, startTime: &start "2001-01-01T00:00:00Z", uncountedTerminatedPods: {succeeded: [a]}}
    - status: {active: -1, succeeded: -1, failed: -1, ready: -1, terminating: -1}
    - status: {ready: 1, uncountedTerminatedPods: {succeeded: ["", a], failed: [a]}}
    - status: {completedIndexes: "0", failedIndexes: "0"}
    - status: {startTime: *start, completionTime: "2000-01-01T00:00:00Z"}
    - status: {active: 1, terminating: 1, uncountedTerminatedPods: {failed: [a]}, conditions: [{type: Complete, status: "True"}, {type: Failed, status: "True"}]}
    - status.conditions: [{type: Complete, status: "True"}, {type: Failed, status: "True"}, {type: FailureTarget, status: "True"}, {type: SuccessCriteriaMet, status: "True"}]
table:
  - {}
  - {spec.parallelism: 3, status.conditions: [{type: Suspended, status: "True"}]}
  - status: {startTime: *start, conditions: [{type: FailureTarget, status: "True"}]}
  - status: {succeeded: 1, startTime: *start, completionTime: "2001-01-01T00:05:30Z", conditions: &complete [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}
steps:
  - do: POST
  - {do: "PATCH ${object}/status", body: {status: {succeeded: 1, failed: 1, startTime: *start, completionTime: *start, conditions: *complete}}, code: 200}
  - {do: "PATCH ${object}/status", body: {status: {succeeded: 0, failed: 0, startTime: null, completionTime: "2002-01-01T00:00:00Z", conditions: []}}, code: 422}
  - {do: "GET ${collection}?fieldSelector=status.successful=1", accept: table}
  - {do: "GET ${collection}?fieldSelector=status.successful=0", accept: table}
  - {do: DELETE}
---
name: indexed
base:
  apiVersion: batch/v1
  kind: Job
  metadata: {labels: {team: data}}
  spec:
    completionMode: Indexed
    completions: 10
    backoffLimitPerIndex: 1
    suspend: true
    template:
      spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}
create:
  - {spec.completions: null, spec.parallelism: 100001}
  - spec.maxFailedIndexes: 100001
  - {spec.completions: 100001, spec.parallelism: 10001}
  - {spec.completions: 100001, spec.maxFailedIndexes: 10001}
  - {spec.completions: 100001, spec.parallelism: 10001, spec.backoffLimitPerIndex: null}
  - metadata.name: ${a*62}
  - spec.successPolicy.rules: [{succeededIndexes: "0,2-4", succeededCount: 4}]
  - spec.successPolicy.rules: []
  - spec.successPolicy.rules:
      - {}
      - {succeededCount: -1}
      - {succeededCount: 11, succeededIndexes: 0-1}
      - {succeededIndexes: "1-2-3"}
      - {succeededIndexes: "a"}
      - {succeededIndexes: "1-10"}
      - {succeededIndexes: "2-2"}
      - {succeededIndexes: "3,1"}
  - spec.successPolicy.rules: [&a {succeededCount: 1}, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a, *a]
update:
  - {spec.completions: 5, spec.parallelism: 5}
  - spec.completions: 5
  - spec.template.metadata.labels.a: b
    spec.template.metadata.annotations: {a: b}
    spec.template.spec.nodeSelector: {a: b}
    spec.template.spec.tolerations: [{operator: Exists}]
    spec.template.spec.schedulingGates: [{name: a}]
    spec.template.spec.affinity.nodeAffinity: {}
  - spec.template.spec.containers.0.image: "app:2"
subresources:
  status:
    - status: {completedIndexes: "0-2,5", failedIndexes: "3,6-9"}
    - status: {completedIndexes: "0-2,5", failedIndexes: "3-6"}
    - status: {completedIndexes: "10", failedIndexes: "a"}
