# Built in, as `host.imports.shipped: [vault-secrets-operator]`: see docs/concepts/imports.md.
# It goes by `allow.vaultServers` and `allow.vaultAudiences`.

# Left out: caCertPath, which is a file of the operator's, and headers, which could redirect a login.
- api: {resource: vaultconnections.secrets.hashicorp.com, version: v1beta1, kind: VaultConnection}
  columns:
    - &healthy {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="Healthy")].status'}
    - &ready {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - &age {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
  fields:
    spec.address: {allowed: vaultServers}
    spec.caCertSecretRef: readsSecret
    spec.skipTLSVerify: {oneOf: [false]}
    spec.timeout: pass
    spec.tlsServerName: pass
  required: [spec.address]

# Left out: the cloud methods and secretIDPath, which use the operator's own identity and files, and all that reaches
# into other namespaces.
- api: {resource: vaultauths.secrets.hashicorp.com, version: v1beta1, kind: VaultAuth}
  columns: [*healthy, *ready, *age]
  fields:
    spec.vaultConnectionRef: rename
    spec.method: {oneOf: [kubernetes, jwt, appRole]}
    spec.mount: pass
    spec.namespace: pass
    spec.appRole.roleId: pass
    spec.appRole.secretRef: readsSecret
    spec.jwt.audiences: {allowed: vaultAudiences}
    spec.jwt.role: pass
    spec.jwt.secretRef: readsSecret
    spec.jwt.serviceAccount: account
    spec.jwt.tokenExpirationSeconds: pass
    spec.kubernetes.audiences: {allowed: vaultAudiences}
    spec.kubernetes.role: pass
    spec.kubernetes.serviceAccount: account
    spec.kubernetes.tokenExpirationSeconds: pass
  # A token with no audience would be one for the host's API server.
  required:
    - spec.vaultConnectionRef
    - spec.method
    - spec.appRole.secretRef
    - spec.kubernetes.audiences
    - spec.kubernetes.serviceAccount
  cases:
    - {field: spec.method, in: [kubernetes], required: [spec.kubernetes]}
    - {field: spec.method, in: [jwt], required: [spec.jwt]}
    - {field: spec.method, in: [appRole], required: [spec.appRole]}
    - {field: spec.jwt.secretRef, in: [""], required: [spec.jwt.audiences, spec.jwt.serviceAccount]}

# Left out of all three: rolloutRestartTargets, as workloads are not on the host, and transformationRefs.
- api: {resource: vaultstaticsecrets.secrets.hashicorp.com, version: v1beta1, kind: VaultStaticSecret}
  columns: &columns
    - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="SecretSynced")].status'}
    - *healthy
    - *ready
    - *age
  fields:
    <<: &common
      spec.vaultAuthRef: rename
      spec.mount: pass
      spec.namespace: pass
      spec.destination.name: makesSecret
      spec.destination.labels: secretLabels
      spec.destination.annotations: secretAnnotations
      spec.destination.create: {oneOf: [true]}
      spec.destination.overwrite: {oneOf: [false]}
      spec.destination.type:
        oneOf:
          - ""
          - Opaque
          - kubernetes.io/basic-auth
          - kubernetes.io/dockercfg
          - kubernetes.io/dockerconfigjson
          - kubernetes.io/ssh-auth
          - kubernetes.io/tls
      spec.destination.transformation.excludeRaw: pass
      spec.destination.transformation.excludes: pass
      spec.destination.transformation.includes: pass
      spec.destination.transformation.templates.*.name: pass
      spec.destination.transformation.templates.*.text: pass
    spec.hmacSecretData: pass
    spec.path: pass
    spec.refreshAfter: pass
    spec.syncConfig.instantUpdates: pass
    spec.type: pass
    spec.version: pass
  # With no vaultAuthRef, the operator would log in as itself.
  required: &required [spec.vaultAuthRef, spec.destination.create]

- api: {resource: vaultdynamicsecrets.secrets.hashicorp.com, version: v1beta1, kind: VaultDynamicSecret}
  columns: *columns
  fields:
    <<: *common
    spec.allowStaticCreds: pass
    spec.params.*: pass
    spec.path: pass
    spec.refreshAfter: pass
    spec.renewalPercent: pass
    spec.requestHTTPMethod: pass
    spec.revoke: pass
  required: *required

# Vault's role decides which names it signs, and issuerRef is a name in Vault.
- api: {resource: vaultpkisecrets.secrets.hashicorp.com, version: v1beta1, kind: VaultPKISecret}
  columns: *columns
  fields:
    <<: *common
    spec.altNames: pass
    spec.clear: pass
    spec.commonName: pass
    spec.excludeCNFromSans: pass
    spec.expiryOffset: pass
    spec.format: pass
    spec.ipSans: pass
    spec.issuerRef: pass
    spec.notAfter: pass
    spec.otherSans: pass
    spec.privateKeyFormat: pass
    spec.revoke: pass
    spec.role: pass
    spec.ttl: pass
    spec.uriSans: pass
    spec.userIDs: pass
  required: *required
