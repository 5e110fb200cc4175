metadata:
  labels: {a: {"|": ["1", "2"]}, b: "1"}
  annotations: {a: {"|": ["1", "2"]}}
  finalizers: [test.dev/a, test.dev/b, test.dev/c, test.dev/d]
spec!:
  replicas: {"|": [0, 1, 2]}
  strategy: {rollingUpdate: {maxSurge: {"|": [1, "50%"]}}}
  selector!: {matchLabels!: {app!: web}}
  template!:
    metadata!: {labels!: {app!: web, tier: {"|": [a, b]}}}
    spec!:
      nodeSelector: {a: "1", b: "2"}
      tolerations: [{key!: a, operator!: Exists}, {key!: b, operator!: Exists}]
      volumes:
        - {name!: a, emptyDir!: {medium: Memory}}
        - {name!: b, secret!: {secretName!: s, optional: true}}
      containers!:
        - name!: a
          image!: {"|": ["a:1", "a:1", "a:2"]}
          env:
            - {name!: A, value: {"|": ["1", "2"]}}
            - {name!: B, value: "1"}
            - {name!: C}
            - {name!: D}
            - {name!: E}
          ports:
            - {containerPort!: 80, protocol: TCP}
            - {containerPort!: 443, hostIP: 127.0.0.1}
        - name!: b
          image!: "b:1"
          args: [x, z]
          resources: {limits: {cpu: {"|": ["1", 1000m, 2]}, memory: 1Gi}}
        - name!: c
          image!: "c:1"
          securityContext: {runAsUser: {"|": [0, 1]}, capabilities: {add: [CHOWN, KILL]}}
status:
  replicas: {"|": [1, 2]}
  conditions:
    - {type!: A, status!: {"|": ["True", "False"]}, reason: Because}
    - {type!: B, status!: "True"}
    - {type!: C, status!: "True"}
