# Settings for `lodger serve --config`. Every key is optional, flags win, and paths are relative to this file.

listen: 127.0.0.1:8443

# Every tenant's objects and keys. The default is .lodger in the working folder.
# dataDir: /var/lib/lodger

# The cluster that runs tenants' pods, and the IP at which those pods reach Lodger. With no host, pods stay Pending.
# hostKubeconfig: host.yaml
# advertiseAddress: 10.200.0.1

# One existing host namespace for all tenants. Without it, each tenant gets its own.
# hostNamespace: lodger

# Where tenants' webhooks and hand-written endpoints may point, beside their own pods.
# endpointRanges: [192.0.2.0/24]

# What tenants may use and see of the host: see docs/host.md.
host:
  podSecurity: baseline
  # volumeTypes: [csi]
  # classes: [StorageClass, IngressClass]
  # shares:
  #   - {kind: Secret, from: {namespace: platform, name: registry}, to: {namespace: default, name: registry}}

# Encrypts Secrets and private keys at rest: see docs/storage.md.
# encryption:
#   keyFile: /etc/lodger/storage.key

tls:
  # Further names and IPs for the serving certificate.
  names: [lodger.example.com]
  # Your own CA: see certs/README.md.
  # caCertFile: ../certs/ca.crt
  # caKeyFile: ../certs/ca.key
