# Objects in the namespace "shop" of the tenant "acme". copies.yaml has what the host is given for them.
- kind: Pod
  object:
    metadata:
      name: web-0
      namespace: shop
      uid: 00000000-0000-0000-0000-0000000000a1
      labels: {app: web, app.kubernetes.io/name: Web}
      annotations: {example.com/note: hello}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: web, uid: s, controller: true}]
    spec:
      hostname: web-0
      subdomain: web
      dnsPolicy: ClusterFirst
      serviceAccountName: default
      imagePullSecrets: [{name: registry}]
      nodeSelector: {kubernetes.io/os: linux}
      schedulingGates: [{name: example.com/wait}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector: {matchExpressions: [{key: app, operator: In, values: [db]}]}
              namespaceSelector: {matchLabels: {team: sales}}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
      containers:
        - name: web
          image: web:1
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['example.com/note']"}}}
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data-web-0}}
        - {name: scratch, ephemeral: {volumeClaimTemplate: {spec: {}}}}
        - name: access
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
- kind: ConfigMap
  object:
    metadata: {name: settings, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a2, labels: {app: web}}
    data: {COLOUR: red}
- kind: ConfigMap
  object:
    metadata: {name: a.name.with.dots.that.is.too.long.for.the.host.to.take.whole, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a3}
- kind: Secret
  object:
    metadata: {name: login, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a4}
    type: kubernetes.io/basic-auth
    data: {password: c2VjcmV0}
- kind: Service
  object:
    metadata: {name: web, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a5}
    spec:
      type: ClusterIP
      ipFamilies: [IPv4]
      selector: {app: web}
      ports: [{name: http, protocol: TCP, port: 80, targetPort: 8080}]
- kind: EndpointSlice
  object:
    metadata: {name: db-1, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a6, labels: {kubernetes.io/service-name: db}}
    addressType: IPv4
    ports: [{name: sql, protocol: TCP, port: 5432}]
    endpoints: [{addresses: [192.0.2.7], conditions: {ready: true}}]
- kind: Claim
  object:
    metadata: {name: data-web-0, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a7}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
      dataSource: {kind: PersistentVolumeClaim, name: seed}
- kind: Ingress
  object:
    metadata:
      name: web
      namespace: shop
      uid: 00000000-0000-0000-0000-0000000000a8
      annotations: {nginx.ingress.kubernetes.io/auth-secret: login}
    spec:
      tls: [{hosts: [shop.example.com], secretName: certificate}]
      rules:
        - host: shop.example.com
          http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
- kind: NetworkPolicy
  object:
    metadata: {name: web, namespace: shop, uid: 00000000-0000-0000-0000-0000000000a9}
    spec:
      podSelector: {matchLabels: {app: web}}
      policyTypes: [Ingress, Egress]
      ingress:
        - from:
            - podSelector: {matchExpressions: [{key: role, operator: Exists}]}
            - namespaceSelector: {matchLabels: {team: sales}}
            - ipBlock: {cidr: 10.244.1.0/24}
      egress:
        - {to: [{namespaceSelector: {}}], ports: [{protocol: UDP, port: 53}]}
- kind: Budget
  object:
    metadata: {name: web, namespace: shop, uid: 00000000-0000-0000-0000-0000000000aa}
    spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}
