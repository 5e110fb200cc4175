# Settings for `lodger serve --config`. Every key is optional, flags win, and paths are relative to this file.

listen: 127.0.0.1:8443

# Gives each tenant the host name NAME.k8s.example.com, which OIDC and anonymous requests need.
# domain: k8s.example.com

# The address that kubeconfigs name, when clients come through a load balancer or a proxy.
# externalUrl: https://lodger.example.com

# Every tenant's objects and keys. The default is .lodger in the working folder.
# dataDir: /var/lib/lodger

# The memory that the process may use. The default is its cgroup's limit, or else the machine's memory.
# memory: 2Gi

# The cluster that runs tenants' pods, and the IP at which those pods reach Lodger. With no host, pods stay Pending.
# In a pod, `in-cluster` stands for that pod's own service account.
# hostKubeconfig: host.yaml
# advertiseAddress: 10.200.0.1

# One existing host namespace for all tenants. Without it, each tenant gets its own.
# hostNamespace: lodger

# Where tenants' webhooks and hand-written endpoints may point, beside their own pods.
# endpointRanges: [192.0.2.0/24]

# The hosts of the OIDC providers that tenants may use, and of their keys: see docs/concepts/identity.md.
# oidcProviders: [login.example.com]

# What a tenant may do on the host, where its own spec.isolation does not say: see docs/concepts/isolation.md.
isolation:
  podSecurity: baseline
  # volumeTypes: [csi]
  # storageClasses: [standard]
  # For nodes that cannot pull them, as on kind.
  # cachedImages: [registry.internal/*]
  # quota: {pods: 100, limits.memory: 64Gi, services.loadbalancers: 0}
  # limitRange: [{type: Container, default: {memory: 512Mi}}]
  # nodeSelector: {pool: tenants}
  # tolerations: [{key: pool, value: tenants}]
  # runtimeClassName: gvisor
  network:
    fence: true
    # Without this, the host's ingress controller cannot reach tenants' pods.
    # ingressFrom: [{namespace: ingress-nginx}]

# What tenants see of the host: see docs/reference/configuration.md.
host:
  nodes: StandIns
  # classes: [StorageClass, IngressClass]
  # shares:
  #   - {kind: Secret, from: {namespace: platform, name: registry}, to: {namespace: default, name: registry}}
  # The host's custom resources that a Tenant's spec.imports may name: see docs/concepts/imports.md.
  # imports: {shipped: [cert-manager], allow: {clusterIssuers: [letsencrypt]}}

# Replicas keep their tenants in etcd: see docs/concepts/replicas.md.
# etcd:
#   endpoints: [https://10.0.0.1:2379]
#   caFile: etcd-ca.crt

# Encrypts Secrets and private keys at rest: see docs/concepts/storage.md.
# encryption:
#   keyFile: /etc/lodger/storage.key

# For every tenant, where its own spec.limits says nothing: see docs/reference/limits.md.
# limits: {objects: 50000, storedBytes: 256Mi}

# How many tenants an account may own: a number, or `unlimited`.
# maxTenantsPerAccount: 500

# Admission webhooks that tenants cannot see or remove: see docs/concepts/webhooks.md.
# hooks:
#   - name: fixed-tags
#     stage: Request
#     url: http://127.0.0.1:9443/tags
#     rules: [{operations: [CREATE], apiGroups: [""], resources: [pods]}]

# Audit events in Kubernetes' format: see docs/reference/audit.md.
# audit: {path: /var/log/lodger/audit.log, policyFile: audit-policy.yaml}

# A plain port for Prometheus, and a collector for traces: see docs/reference/monitoring.md.
# metrics: {listen: 127.0.0.1:9090, maxTenants: 1000}
# traces: {endpoint: "http://127.0.0.1:4318", sampleRatio: 0.01}

# The proxies whose X-Forwarded-For is believed, and those that may use the PROXY protocol:
# see docs/concepts/gateway.md.
# proxies: {forwardedFor: [192.0.2.1], protocol: [198.51.100.0/24]}

tls:
  # Further names and IPs for the serving certificate.
  names: [lodger.example.com]
  # Your own CA: see certs/README.md.
  # caCertFile: ../certs/ca.crt
  # caKeyFile: ../certs/ca.key
  # Your own certificate for the domain, and what kubeconfigs trust for it: a file, or `system`.
  # certFile: ../certs/tls.crt
  # keyFile: ../certs/tls.key
  # clientsTrust: system
