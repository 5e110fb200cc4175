base:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  spec:
    matchConstraints:
      resourceRules: [{operations: [CREATE], apiGroups: ["${id}.example.com"], apiVersions: [v1], resources: [things]}]
    validations: [{expression: "true"}]
create:
  - spec: null
  - {spec.failurePolicy: Other, spec.matchConstraints: {matchPolicy: Other, excludeResourceRules: [{}]}}
  - spec.matchConstraints.resourceRules.0.resourceNames: [a, a, a/b]
  - spec.paramKind: {}
  - spec.paramKind: {apiVersion: a/b/c, kind: "1"}
  - spec.paramKind: {apiVersion: A/1, kind: K}
  - spec.paramKind: {apiVersion: a/, kind: K}
  - spec.variables: [{}, {name: in, expression: "1"}, {name: a-b, expression: "1"}]
  - spec.validations: [{message: " ", messageExpression: " ", reason: Other}, {expression: "true", message: "a\nb"}]
  - spec.auditAnnotations: [{}, {key: a, valueExpression: "'a'"}, {key: a, valueExpression: "${a*5121}"}]
  - spec.matchConditions: [{}]
  - spec.validations.0.expression: not CEL
  - spec.validations: [{expression: object.spec.paused}, {expression: params.a == 1}, {expression: "request.user == ''"}]
  - spec.validations: [{expression: "true", messageExpression: "1"}, {expression: "true", messageExpression: "authorizer.path('/').check('get').reason()"}]
  - spec.variables: [{name: early, expression: variables.late}, {name: late, expression: "1"}, {name: odd, expression: "variables.late + 'a'"}]
  - spec.auditAnnotations: [{key: a, valueExpression: "1"}, {key: b, valueExpression: "null"}]
  - spec.paramKind: {apiVersion: v1, kind: ConfigMap}
    spec.matchConditions: [{name: a, expression: "!authorizer.group('').resource('pods').namespace(request.namespace).check('get').allowed()"}]
    spec.variables: [{name: most, expression: int(params.data.most)}]
    spec.validations: [{expression: "object.spec.replicas <= variables.most || 'a' in namespaceObject.metadata.labels"}]
  - spec.auditAnnotations: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}]
  - spec.matchConditions: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}]
  - {metadata.name: null, spec.auditAnnotations: [{key: a, valueExpression: "'a'"}]}
update:
  - spec.failurePolicy: Ignore
  - spec.validations: null
subresources:
  status:
    - status.typeChecking.expressionWarnings: [{fieldRef: "spec.validations[0].expression", warning: a}]
    - status.typeChecking.expressionWarnings: [{}]
    - status.conditions: [{type: a, status: "True", reason: A, lastTransitionTime: "2001-01-01T00:00:00Z"}]
    - status.conditions: [{type: a}, {type: a, reason: "a:", observedGeneration: -1}, {reason: "${a*1025}", message: "${a*32769}"}]
table: [{}, {spec.paramKind: {apiVersion: v1, kind: ConfigMap}}]
---
base:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  spec: {policyName: "missing-${id}", validationActions: [Deny]}
create:
  - spec: null
  - {spec.policyName: A, spec.validationActions: [Deny, Warn, Warn, Other]}
  - spec.paramRef: {}
  - spec.paramRef: {name: a/b, selector: {matchLabels: {a: "-"}}, parameterNotFoundAction: Other}
  - spec.matchResources: {}
  - spec.matchResources.resourceRules: [{}]
update:
  - spec.validationActions: [Audit]
  - spec.validationActions: null
table:
  - {}
  - spec.paramRef: {name: a, parameterNotFoundAction: Deny}
  - spec.paramRef: {name: a, namespace: b, parameterNotFoundAction: Deny}
  - spec.paramRef: {selector: {matchLabels: {a: b}}, parameterNotFoundAction: Deny}
