# The valid rules match a group that does not exist, so no webhook is ever called.
base:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  webhooks:
    - name: a.example.com
      sideEffects: None
      admissionReviewVersions: [v1]
      clientConfig: {service: {namespace: a, name: b}}
      rules: [{operations: [CREATE], apiGroups: ["${id}.example.com"], apiVersions: [v1], resources: [things]}]
create:
  - webhooks: null
  - webhooks: [{}, {name: A}, {name: a.b}, {name: a.b}]
  - {webhooks.0.failurePolicy: Other, webhooks.0.matchPolicy: Other, webhooks.0.sideEffects: Some, webhooks.0.timeoutSeconds: 31}
  - {webhooks.0.namespaceSelector.matchLabels: {a: "-"}, webhooks.0.objectSelector.matchLabels: {a: "-"}}
  - webhooks.0.admissionReviewVersions: [v2, v2, "2"]
  - webhooks.0.rules:
      - {}
      - {operations: ["*", Other], apiGroups: ["*", a], apiVersions: ["*", ""], resources: ["*/*", ""], scope: Other}
      - {operations: [CREATE], apiGroups: [a], apiVersions: [v1], resources: ["a/*", a/b, "*/c", d/c, "*", e]}
  - webhooks.0.rules.0.resources: [things, "*"]
  - webhooks.0.matchConditions: [{}, {name: "a b", expression: "true"}, {name: a, expression: " "}, {name: a, expression: "true"}]
  - webhooks.0.clientConfig.url: https://example.com
  - webhooks.0.clientConfig: {url: "HTTPS://example.com:8443/a"}
  - webhooks.0.clientConfig: {url: "http://user@example.com/?a=b#c"}
  - webhooks.0.clientConfig: {url: "https:example.com"}
  - webhooks.0.clientConfig: {url: example.com/a}
  - webhooks.0.clientConfig: {url: "https://example.com:port"}
  - webhooks.0.clientConfig.service: {name: a, port: 0, path: //}
  - webhooks.0.clientConfig.service: {namespace: a, path: ab//C/}
  - webhooks.0.clientConfig.service.path: /a/b/
update:
  - webhooks.0.timeoutSeconds: 5
  - webhooks.0.timeoutSeconds: 0
replace: [{}]
table: [{}]
---
base:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://example.com"}}]
create:
  - webhooks.0.reinvocationPolicy: Other
  - metadata.finalizers: [plain]
update:
  - webhooks.0.reinvocationPolicy: IfNeeded
  - webhooks.0.name: a
table: [{}]
