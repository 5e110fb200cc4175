{{- $name := include "lodger.name" . }}
{{- $gateway := list . "gateway" }}
{{- $onEtcd := include "lodger.onEtcd" . }}
{{- $repository := required "set image.repository to where Lodger's image is" .Values.image.repository -}}
apiVersion: apps/v1
kind: {{ $onEtcd | empty | ternary "StatefulSet" "Deployment" }}
metadata:
  {{- include "lodger.metadata" $gateway | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $onEtcd }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  serviceName: {{ $name }}
  # Otherwise a pod that a bad config keeps from starting is not replaced when the config is mended.
  podManagementPolicy: Parallel
  {{- include "lodger.claims" .Values.volume | nindent 2 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "lodger.selector" $gateway | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "lodger.selector" $gateway | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        {{- $scrape := .Values.metrics.enabled | ternary (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090") (dict) }}
        {{- merge (dict "lodger.dev/config" $checksum) .Values.podAnnotations $scrape | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.host.enabled }}
      {{- include "lodger.podFields" (append $gateway .Values.pod) | nindent 6 }}
      containers:
        - name: lodger
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [lodger, serve]
          args:
            - --config=/etc/lodger/lodger.yaml
            - --advertise-address=$(POD_IP)
            {{- if $onEtcd }}
            - --peer-address=$(POD_IP):8444
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # Also for `kubectl exec ... -- lodger`. Lodger makes the folder, so that only its user can read it.
            - {name: LODGER_DATA_DIR, value: /data/lodger}
            - {name: LODGER_LOG_FORMAT, value: {{ quote .Values.logFormat }}}
            {{- with .Values.logFilter }}
            - {name: LODGER_LOG, value: {{ quote . }}}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 9090}
            {{- end }}
          # Nothing answers until all tenants are loaded.
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          {{- include "lodger.confinement" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/lodger, readOnly: true}
            {{- if .Values.etcd.deploy }}
            - {name: etcd, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $number, $secret := .Values.secrets }}
            - {name: secret-{{ $number }}, mountPath: /secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- if $onEtcd }}
        - name: data
          emptyDir: {}
        {{- end }}
        {{- if .Values.etcd.deploy }}
        - name: etcd
          secret: {secretName: {{ include "lodger.etcdSecret" . | quote }}}
        {{- end }}
        {{- range $number, $secret := .Values.secrets }}
        - name: secret-{{ $number }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
{{ include "lodger.budget" $gateway }}
{{- end }}
