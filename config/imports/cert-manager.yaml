# Built in, as `host.imports.shipped: [cert-manager]`: see docs/concepts/imports.md.
# It goes by `allow.clusterIssuers`, `allow.acmeServers`, `allow.acmeIngressClasses`, `allow.vaultServers` and
# `allow.vaultAudiences`.

- api: {resource: certificates.cert-manager.io, version: v1, kind: Certificate}
  resumesSecrets: true
  columns:
    - &ready {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Secret, type: string, jsonPath: .spec.secretName}
    - {name: Issuer, type: string, jsonPath: .spec.issuerRef.name, priority: 1}
    - &status {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
    - &age {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
  fields:
    spec.secretName: makesSecret
    spec.secretTemplate.labels: secretLabels
    spec.secretTemplate.annotations: secretAnnotations
    spec.issuerRef.group: {oneOf: ["", cert-manager.io]}
    spec.issuerRef.kind: {oneOf: ["", Issuer, ClusterIssuer]}
    spec.additionalOutputFormats.type: pass
    spec.duration: pass
    spec.encodeUsagesInRequest: pass
    spec.keystores.jks.alias: pass
    spec.keystores.jks.create: pass
    spec.keystores.jks.password: pass
    spec.keystores.jks.passwordSecretRef.key: pass
    spec.keystores.jks.passwordSecretRef.name: readsSecret
    spec.keystores.pkcs12.create: pass
    spec.keystores.pkcs12.password: pass
    spec.keystores.pkcs12.passwordSecretRef.key: pass
    spec.keystores.pkcs12.passwordSecretRef.name: readsSecret
    spec.keystores.pkcs12.profile: pass
    spec.privateKey.algorithm: pass
    spec.privateKey.encoding: pass
    spec.privateKey.rotationPolicy: pass
    spec.privateKey.size: pass
    spec.renewBefore: pass
    spec.renewBeforePercentage: pass
    spec.revisionHistoryLimit: pass
    spec.signatureAlgorithm: pass
    spec.usages: pass
  cases:
    # Others trust what the host's issuers sign, so it can hold nothing but the tenant's host names.
    - field: spec.issuerRef.kind
      in: [ClusterIssuer]
      fields:
        spec.issuerRef.name: {allowed: clusterIssuers}
        spec.commonName: ownName
        spec.dnsNames: ownName
        spec.isCA: {oneOf: [false]}
    # Even the tenant's own issuer could answer an ACME challenge for another's name, through the host's ingress.
    - field: spec.issuerRef.kind
      in: ["", Issuer]
      fields:
        spec.issuerRef.name: rename
        spec.commonName: pass
        spec.dnsNames: ownOrLocalName
        spec.emailAddresses: pass
        spec.ipAddresses: pass
        spec.isCA: pass
        spec.literalSubject: pass
        spec.nameConstraints.critical: pass
        spec.nameConstraints.excluded.dnsDomains: pass
        spec.nameConstraints.excluded.emailAddresses: pass
        spec.nameConstraints.excluded.ipRanges: pass
        spec.nameConstraints.excluded.uriDomains: pass
        spec.nameConstraints.permitted.dnsDomains: pass
        spec.nameConstraints.permitted.emailAddresses: pass
        spec.nameConstraints.permitted.ipRanges: pass
        spec.nameConstraints.permitted.uriDomains: pass
        spec.otherNames.oid: pass
        spec.otherNames.utf8Value: pass
        spec.subject.countries: pass
        spec.subject.localities: pass
        spec.subject.organizationalUnits: pass
        spec.subject.organizations: pass
        spec.subject.postalCodes: pass
        spec.subject.provinces: pass
        spec.subject.serialNumber: pass
        spec.subject.streetAddresses: pass
        spec.uris: pass
  fromIngress:
    prefix: cert-manager.io/
    secretName: spec.secretName
    hosts: spec.dnsNames
    annotations:
      issuer: {field: spec.issuerRef.name, asks: true, with: {spec.issuerRef.kind: Issuer}}
      cluster-issuer: {field: spec.issuerRef.name, asks: true, with: {spec.issuerRef.kind: ClusterIssuer}}
      issuer-group: {field: spec.issuerRef.group}
      issuer-kind: {field: spec.issuerRef.kind}
      common-name: {field: spec.commonName}
      duration: {field: spec.duration}
      private-key-algorithm: {field: spec.privateKey.algorithm}
      private-key-encoding: {field: spec.privateKey.encoding}
      private-key-rotation-policy: {field: spec.privateKey.rotationPolicy}
      private-key-size: {field: spec.privateKey.size}
      renew-before: {field: spec.renewBefore}
      renew-before-percentage: {field: spec.renewBeforePercentage}
      revision-history-limit: {field: spec.revisionHistoryLimit}
      usages: {field: spec.usages}

# Left out: Venafi, DNS providers that have an address or can use the controller's own cloud identity, and whatever
# shapes the solver's pod or edits an existing Ingress.
- api: {resource: issuers.cert-manager.io, version: v1, kind: Issuer}
  resumesSecrets: true
  columns: [*ready, *status, *age]
  fields:
    spec.selfSigned.crlDistributionPoints: pass

    spec.ca.secretName: readsSecret
    spec.ca.crlDistributionPoints: pass
    spec.ca.issuingCertificateURLs: pass
    spec.ca.ocspServers: pass

    spec.acme.server: {allowed: acmeServers}
    spec.acme.caBundle: pass
    spec.acme.disableAccountKeyGeneration: pass
    spec.acme.email: pass
    spec.acme.enableDurationFeature: pass
    spec.acme.externalAccountBinding.keyAlgorithm: pass
    spec.acme.externalAccountBinding.keyID: pass
    spec.acme.externalAccountBinding.keySecretRef.key: pass
    spec.acme.externalAccountBinding.keySecretRef.name: readsSecret
    spec.acme.preferredChain: pass
    spec.acme.privateKeySecretRef.key: pass
    spec.acme.privateKeySecretRef.name: makesSecret
    spec.acme.profile: pass
    spec.acme.skipTLSVerify: {oneOf: [false]}
    spec.acme.solvers.dns01.cloudflare.apiKeySecretRef.key: pass
    spec.acme.solvers.dns01.cloudflare.apiKeySecretRef.name: readsSecret
    spec.acme.solvers.dns01.cloudflare.apiTokenSecretRef.key: pass
    spec.acme.solvers.dns01.cloudflare.apiTokenSecretRef.name: readsSecret
    spec.acme.solvers.dns01.cloudflare.email: pass
    spec.acme.solvers.dns01.cnameStrategy: pass
    spec.acme.solvers.dns01.digitalocean.tokenSecretRef.key: pass
    spec.acme.solvers.dns01.digitalocean.tokenSecretRef.name: readsSecret
    spec.acme.solvers.http01.ingress.ingressClassName: {allowed: acmeIngressClasses}
    spec.acme.solvers.http01.ingress.serviceType: {oneOf: [ClusterIP, NodePort]}
    spec.acme.solvers.selector.dnsNames: pass
    spec.acme.solvers.selector.dnsZones: pass

    spec.vault.server: {allowed: vaultServers}
    spec.vault.auth.appRole.path: pass
    spec.vault.auth.appRole.roleId: pass
    spec.vault.auth.appRole.secretRef.key: pass
    spec.vault.auth.appRole.secretRef.name: readsSecret
    spec.vault.auth.clientCertificate.mountPath: pass
    spec.vault.auth.clientCertificate.name: pass
    spec.vault.auth.clientCertificate.secretName: readsSecret
    spec.vault.auth.kubernetes.mountPath: pass
    spec.vault.auth.kubernetes.role: pass
    spec.vault.auth.kubernetes.secretRef.key: pass
    spec.vault.auth.kubernetes.secretRef.name: readsSecret
    spec.vault.auth.kubernetes.serviceAccountRef.audiences: {allowed: vaultAudiences}
    spec.vault.auth.kubernetes.serviceAccountRef.name: account
    spec.vault.auth.tokenSecretRef.key: pass
    spec.vault.auth.tokenSecretRef.name: readsSecret
    spec.vault.caBundle: pass
    spec.vault.caBundleSecretRef.key: pass
    spec.vault.caBundleSecretRef.name: readsSecret
    spec.vault.clientCertSecretRef.key: pass
    spec.vault.clientCertSecretRef.name: readsSecret
    spec.vault.clientKeySecretRef.key: pass
    spec.vault.clientKeySecretRef.name: readsSecret
    spec.vault.namespace: pass
    spec.vault.path: pass
    spec.vault.serverName: pass
  required:
    - spec.acme.server
    - spec.acme.solvers.http01.ingress
    - spec.acme.solvers.http01.ingress.ingressClassName
    - spec.vault.server
  cases:
    - field: spec.acme.disableAccountKeyGeneration
      in: [true]
      fields:
        spec.acme.privateKeySecretRef.name: readsSecret
