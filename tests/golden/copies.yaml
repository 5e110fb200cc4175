# What the host is given for objects.yaml, and then for the fence.
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {field.lodger.dev/metadata-labels-ceqp6ecfxqsddyc3: 'app="web"

        app.kubernetes.io/name="Web"', field.lodger.dev/metadata-name-4gjbvkrdf2jondcw: web-0, field.lodger.dev/note-ny24cyk2dwwzigq6: hello,
      lodger.dev/hosts: "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n",
      lodger.dev/name: web-0, lodger.dev/sent: '{"activeDeadlineSeconds":"hmm22io7","affinity.nodeAffinity":"hmm22io7","nodeSelector":"jdksgiew","tolerations":"hmm22io7","web/image":"hyrer4gr","web/resources":"hmm22io7"}',
      lodger.dev/uid: 00000000-0000-0000-0000-0000000000a1}
    labels: {fence.lodger.dev/egress: open, fence.lodger.dev/ingress: open, label.lodger.dev/app-3a75dl7oj55o2b7m: web, label.lodger.dev/name-qcrqxuerubzcw5cu: Web,
      lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001, namespace.lodger.dev/metadata-name-6xpg74zmkmpgiayr: shop,
      namespace.lodger.dev/team-4mzqrydlteqshhsk: sales}
    name: web-0-x-shop-x-acme-we67b3wv2nkads4f
  spec:
    affinity:
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector:
            matchExpressions:
            - key: label.lodger.dev/app-3a75dl7oj55o2b7m
              operator: In
              values: [db]
            matchLabels: {lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001, namespace.lodger.dev/team-4mzqrydlteqshhsk: sales}
          topologyKey: topology.kubernetes.io/zone
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector:
            matchLabels: {label.lodger.dev/app-3a75dl7oj55o2b7m: web, lodger.dev/namespace: shop, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
          topologyKey: kubernetes.io/hostname
    automountServiceAccountToken: false
    containers:
    - env:
      - {name: KUBERNETES_PORT, value: 'tcp://10.96.0.5:443'}
      - {name: KUBERNETES_PORT_443_TCP, value: 'tcp://10.96.0.5:443'}
      - {name: KUBERNETES_PORT_443_TCP_ADDR, value: 10.96.0.5}
      - {name: KUBERNETES_PORT_443_TCP_PORT, value: '443'}
      - {name: KUBERNETES_PORT_443_TCP_PROTO, value: tcp}
      - {name: KUBERNETES_SERVICE_HOST, value: 10.96.0.5}
      - {name: KUBERNETES_SERVICE_PORT, value: '443'}
      - {name: KUBERNETES_SERVICE_PORT_HTTPS, value: '443'}
      - name: POD
        valueFrom:
          fieldRef: {fieldPath: 'metadata.annotations[''field.lodger.dev/metadata-name-4gjbvkrdf2jondcw'']'}
      - name: NOTE
        valueFrom:
          fieldRef: {fieldPath: 'metadata.annotations[''field.lodger.dev/note-ny24cyk2dwwzigq6'']'}
      - name: PASSWORD
        valueFrom:
          secretKeyRef: {key: password, name: login-x-shop-x-acme-z2hrt5ata4t33ig2}
      envFrom:
      - configMapRef: {name: settings-x-shop-x-acme-twwofcv3q27o4sbb}
      image: web:1
      name: web
      securityContext:
        capabilities:
          drop: [NET_RAW]
      volumeMounts:
      - {mountPath: /data, name: data}
      - {mountPath: /etc/hosts, name: lodger-hosts, subPath: hosts}
    dnsConfig:
      nameservers: [10.96.0.6]
      options:
      - {name: ndots, value: '5'}
      searches: [shop.svc.cluster.local, svc.cluster.local, cluster.local]
    dnsPolicy: None
    enableServiceLinks: false
    hostname: web-0
    imagePullSecrets:
    - {name: registry-x-shop-x-acme-wv7qrzyb4k4ybk72}
    nodeSelector: {kubernetes.io/os: linux}
    schedulingGates:
    - {name: label.lodger.dev/wait-t5e4wo74lljbofys}
    topologySpreadConstraints:
    - labelSelector:
        matchLabels: {label.lodger.dev/app-3a75dl7oj55o2b7m: web, lodger.dev/namespace: shop, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
      maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
    volumes:
    - name: data
      persistentVolumeClaim: {claimName: data-web-0-x-shop-x-acme-upj7uttl5akqgaw7}
    - name: scratch
      persistentVolumeClaim: {claimName: web-0-scratch-x-shop-x-acme-cjsfkbn5zeuh6xni}
    - name: access
      projected:
        sources:
        - secret:
            items:
            - {key: g3aemvqxwsjnvjrj, path: token}
            name: web-0-x-shop-x-acme-we67b3wv2nkads4f
        - configMap: {name: kube-root-ca-crt-x-shop-x-acme-whlnnykbecuoc7ie}
        - downwardAPI:
            items:
            - fieldRef: {fieldPath: 'metadata.annotations[''field.lodger.dev/metadata-labels-ceqp6ecfxqsddyc3'']'}
              path: labels
    - downwardAPI:
        items:
        - fieldRef: {fieldPath: 'metadata.annotations[''lodger.dev/hosts'']'}
          path: hosts
      name: lodger-hosts
- apiVersion: v1
  data: {COLOUR: red}
  kind: ConfigMap
  metadata:
    annotations: {lodger.dev/name: settings, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a2}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: settings-x-shop-x-acme-twwofcv3q27o4sbb
- apiVersion: v1
  kind: ConfigMap
  metadata:
    annotations: {lodger.dev/name: a.name.with.dots.that.is.too.long.for.the.host.to.take.whole, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a3}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: a-name-with-dots-that-is-too-long-for-the-host-2lngksfp2arpuoiu
- apiVersion: v1
  data: {password: c2VjcmV0}
  kind: Secret
  metadata:
    annotations: {lodger.dev/name: login, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a4}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: login-x-shop-x-acme-z2hrt5ata4t33ig2
  type: Opaque
- apiVersion: v1
  kind: Service
  metadata:
    annotations: {lodger.dev/name: web, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a5}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: web-x-shop-x-acme-apy6j3its4z7etxv
  spec:
    ipFamilies: [IPv4]
    ipFamilyPolicy: SingleStack
    ports:
    - {name: http, port: 80, protocol: TCP, targetPort: 8080}
    selector: {label.lodger.dev/app-3a75dl7oj55o2b7m: web, lodger.dev/namespace: shop, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    type: ClusterIP
- addressType: IPv4
  apiVersion: discovery.k8s.io/v1
  endpoints:
  - addresses: [192.0.2.7]
    conditions: {ready: true}
  kind: EndpointSlice
  metadata:
    annotations: {lodger.dev/name: db-1, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a6}
    labels: {endpointslice.kubernetes.io/managed-by: lodger.dev, kubernetes.io/service-name: db-x-shop-x-acme-q2lora36akva3lmz,
      lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: db-1-x-shop-x-acme-vhwsa3enpqyqev6c
  ports:
  - {name: sql, port: 5432, protocol: TCP}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    annotations: {lodger.dev/name: data-web-0, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a7}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: data-web-0-x-shop-x-acme-upj7uttl5akqgaw7
  spec:
    accessModes: [ReadWriteOnce]
    dataSource: {kind: PersistentVolumeClaim, name: seed-x-shop-x-acme-dr7oz3umq2ubojah}
    resources:
      requests: {storage: 1Gi}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata:
    annotations: {lodger.dev/name: web, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a8, nginx.ingress.kubernetes.io/auth-secret: tenants/login-x-shop-x-acme-z2hrt5ata4t33ig2}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: web-x-shop-x-acme-apy6j3its4z7etxv
  spec:
    rules:
    - host: shop.example.com
      http:
        paths:
        - backend:
            service:
              name: web-x-shop-x-acme-apy6j3its4z7etxv
              port: {number: 80}
          path: /
          pathType: Prefix
    tls:
    - hosts: [shop.example.com]
      secretName: certificate-x-shop-x-acme-l45nshpohfj3svz5
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    annotations: {lodger.dev/name: web, lodger.dev/uid: 00000000-0000-0000-0000-0000000000a9}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: web-x-shop-x-acme-apy6j3its4z7etxv
  spec:
    egress:
    - ports:
      - {port: 53, protocol: UDP}
      to:
      - podSelector:
          matchLabels: {lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    - ports:
      - {port: 8453, protocol: UDP}
      - {port: 8453, protocol: TCP}
      to:
      - ipBlock: {cidr: 10.0.0.1/32}
    ingress:
    - from:
      - podSelector:
          matchExpressions:
          - {key: label.lodger.dev/role-ss5fero74dxo4eo3, operator: Exists}
          matchLabels: {lodger.dev/namespace: shop, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
      - podSelector:
          matchLabels: {lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001, namespace.lodger.dev/team-4mzqrydlteqshhsk: sales}
      - podSelector:
          matchLabels: {fence.lodger.dev/block-gdgsml5k7tmh2fnz: within, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    podSelector:
      matchLabels: {label.lodger.dev/app-3a75dl7oj55o2b7m: web, lodger.dev/namespace: shop, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    policyTypes: [Ingress, Egress]
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata:
    annotations: {lodger.dev/name: web, lodger.dev/uid: 00000000-0000-0000-0000-0000000000aa}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: web-x-shop-x-acme-apy6j3its4z7etxv
  spec:
    minAvailable: 2
    selector:
      matchLabels: {label.lodger.dev/app-3a75dl7oj55o2b7m: web, lodger.dev/namespace: shop, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    annotations: {lodger.dev/name: fence, lodger.dev/uid: ''}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: fence-x--x-acme-wpoqbej2zupn2zs4
  spec:
    podSelector:
      matchLabels: {lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    policyTypes: [Ingress, Egress]
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    annotations: {lodger.dev/name: fence-ingress, lodger.dev/uid: ''}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: fence-ingress-x--x-acme-qu7swirvk33pytka
  spec:
    ingress:
    - from:
      - podSelector:
          matchLabels: {lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    - from:
      - ipBlock:
          cidr: 0.0.0.0/0
          except: [0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, 192.0.0.0/24, 192.168.0.0/16,
            198.18.0.0/15, 224.0.0.0/3]
    - from:
      - ipBlock: {cidr: 10.0.0.1/32}
    podSelector:
      matchLabels: {fence.lodger.dev/ingress: open, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    policyTypes: [Ingress]
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata:
    annotations: {lodger.dev/name: fence-egress, lodger.dev/uid: ''}
    labels: {lodger.dev/installation: abcdef01-0000-0000-0000-000000000000, lodger.dev/namespace: shop, lodger.dev/tenant: acme,
      lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    name: fence-egress-x--x-acme-3lhz6i7inmtjgdei
  spec:
    egress:
    - to:
      - podSelector:
          matchLabels: {lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    - to:
      - ipBlock:
          cidr: 0.0.0.0/0
          except: [0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, 192.0.0.0/24, 192.168.0.0/16,
            198.18.0.0/15, 224.0.0.0/3]
    - ports:
      - {port: 8443, protocol: TCP}
      - {port: 8453, protocol: UDP}
      - {port: 8453, protocol: TCP}
      to:
      - ipBlock: {cidr: 10.0.0.1/32}
    podSelector:
      matchLabels: {fence.lodger.dev/egress: open, lodger.dev/tenant-uid: 00000000-0000-0000-0000-000000000001}
    policyTypes: [Egress]
