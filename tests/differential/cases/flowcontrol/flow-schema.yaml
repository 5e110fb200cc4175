# kube-apiserver writes a schema's status as soon as it is stored, so updates name no revision and mask what it writes.
base:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  spec:
    priorityLevelConfiguration: {name: catch-all}
    rules: [{subjects: [{kind: User, user: {name: "${id}"}}], nonResourceRules: [{verbs: [get], nonResourceURLs: [/a/*]}]}]
create:
  - spec: {matchingPrecedence: -1, distinguisherMethod: {type: Other}, rules: [{}]}
  - {spec.matchingPrecedence: 1, spec.priorityLevelConfiguration.name: A}
  - spec.matchingPrecedence: 10001
  - metadata.name: catch-all
  - spec.rules.0.subjects:
      - {kind: Other}
      - {kind: User, group: {name: a}, serviceAccount: {}}
      - {kind: Group, group: {}, user: {}}
      - {kind: ServiceAccount, serviceAccount: {}}
      - {kind: ServiceAccount, serviceAccount: {name: A, namespace: A}}
      - {kind: ServiceAccount, serviceAccount: {name: "*", namespace: a}}
  - spec.rules.0.resourceRules:
      - {}
      - {verbs: ["*", get], apiGroups: ["*", a], resources: ["*", a], namespaces: ["*", a]}
      - {verbs: [other], apiGroups: [a], resources: [a], namespaces: [A]}
      - {verbs: [get], apiGroups: [a], resources: [a], clusterScope: true}
  - spec.rules.0.nonResourceRules:
      - {}
      - {verbs: [get], nonResourceURLs: ["*", /a]}
      - {verbs: [get], nonResourceURLs: ["", /, a, /a b, /a//b, /a*, /*/*]}
steps:
  - {do: "POST ?dryRun=All", accept: table, edit: {spec.distinguisherMethod.type: ByUser}}
  - {do: POST}
  - {do: PUT, edit: {spec.matchingPrecedence: 10001}, code: 422}
  - {do: PUT, edit: {spec.matchingPrecedence: 900}, mask: [status, metadata.managedFields], code: 200}
  - {do: "PUT ${object}/status", edit: {status.conditions: [{}]}, code: 422}
