# For `lodger tenant create -f`, or `kubectl apply -f` with admin.kubeconfig.
apiVersion: lodger.dev/v1alpha1
kind: Tenant
metadata:
  name: acme
  labels:
    team: shop
spec:
  # External turns the workload controllers off, for those who bring their own.
  controllers: Builtin
  # Sets the imagePullPolicy of every container to Always.
  # alwaysPullImages: true
  # The user of the management API whose tenant this is. By default, whoever creates it.
  # owner: account:ci
  # Lets users in with ID tokens, if the server has a domain and lists the host in oidcProviders:
  # see docs/concepts/identity.md.
  # oidc:
  #   issuer: https://login.example.com/realms/acme
  #   audiences: [kubectl]
  #   claimMappings: {username: {claim: email}, groups: {claim: groups, prefix: "sso:"}}
  # What it may do on the host. Each field that is absent has the config file's value: see docs/concepts/isolation.md.
  isolation:
    quota: {pods: 50}
    ingressHosts: ["*.acme.example.com"]
  # Where its pods run, by name or by labels: see docs/concepts/hosts.md.
  # host: east
  # hostSelector: {matchLabels: {region: east}}
  # The host's resources that it uses as its own, if the config file declares them: see docs/concepts/imports.md.
  # imports: [certificates.cert-manager.io]
  # What is left out falls back on the config: see docs/reference/limits.md.
  limits:
    objects: 50000
    storedBytes: 256Mi
  # Its life: see docs/concepts/tenants.md.
  # cloneOf: template
  # ttl: 7d
  # sleepAfter: 30m
  # exportKubeconfig: {namespace: flux-system, name: acme-kubeconfig}
  manifests:
  - |
    apiVersion: v1
    kind: Namespace
    metadata: {name: shop}
