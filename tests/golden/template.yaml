# A pod template as users write one. Its hash also covers the defaults that the server adds.
metadata:
  labels: {app: web}
  annotations: {example.com/note: "héllo <&>"}
spec:
  serviceAccountName: default
  tolerations: [{operator: Exists}]
  initContainers: [{name: prepare, image: prepare, command: [sh, -c, "true"]}]
  containers:
    - name: web
      image: web:1
      ports: [{containerPort: 8080}]
      env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
      resources: {requests: {cpu: 0.5, memory: 1024Mi}}
      readinessProbe: {httpGet: {port: 8080}}
      securityContext: {runAsNonRoot: true}
  volumes:
    - {name: settings, configMap: {name: settings}}
    - {name: login, secret: {secretName: login}}
    - {name: scratch, emptyDir: {}}
