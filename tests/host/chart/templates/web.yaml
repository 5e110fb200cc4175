apiVersion: chart.test/v1beta1
kind: Kite
metadata:
  name: first
spec:
  colour: {{ .Values.colour }}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  # Helm 3 takes a Deployment for ready while as many pods as may be unavailable are.
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  template:
    metadata:
      labels: {app: web, colour: {{ .Values.colour }}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
          command: [sh, -c, "trap exit TERM; httpd -p 8080 -h /tmp; sleep 9999 & wait"]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
