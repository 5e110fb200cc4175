base:
  apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: "v1.${id}.example.com"}
  spec: {group: "${id}.example.com", version: v1, groupPriorityMinimum: 100, versionPriority: 10}
create:
  - spec: null
  - {spec.group: A, spec.groupPriorityMinimum: 20001, spec.versionPriority: 1001}
  - {spec.caBundle: YQ==, spec.insecureSkipTLSVerify: true}
  - {spec.service: {port: 0}, spec.caBundle: YQ==, spec.insecureSkipTLSVerify: true}
update:
  - spec.versionPriority: 11
  - spec.version: v2
subresources:
  status:
    - status.conditions.0.status: Other
table: [{}]
steps:
  # A stored one whose service is missing would spoil discovery for everyone who shares the reference.
  - {do: "POST ?dryRun=All", edit: {spec.service: {namespace: a, name: b}}}
  - {do: "POST ?dryRun=All", edit: {spec.service: {namespace: a, name: b}}, accept: table}
