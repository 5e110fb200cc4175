# For `audit.policyFile`. The first rule that matches a request decides, and one that none matches is not recorded.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Probes, discovery and leader elections are many and say little.
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*]
  - level: None
    userGroups: [system:authenticated]
    nonResourceURLs: [/api*, /openapi/*, /version]
  - level: None
    userGroups: [system:serviceaccounts]
    verbs: [get, update]
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
  # Who changed tenants and rights, and how.
  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources:
      - {group: lodger.dev}
      - {group: rbac.authorization.k8s.io}
  - level: Metadata
