{{- if .Values.etcd.deploy }}
{{- $name := printf "%s-etcd" (include "lodger.name" .) }}
{{- $etcd := list . "etcd" }}
{{- $hosts := include "lodger.etcdHosts" . | fromJsonArray }}
{{- $members := list }}
{{- range $number, $host := $hosts }}
  {{- $members = append $members (printf "%s-%d=https://%s:2380" $name $number $host) }}
{{- end }}
{{- $own := printf "https://$(POD_NAME).%s.%s.svc" $name .Release.Namespace -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "lodger.metadata" $etcd | nindent 2 }}
spec:
  clusterIP: None
  # Members must find each other to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "lodger.selector" $etcd | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "lodger.metadata" $etcd | nindent 2 }}
spec:
  replicas: {{ .Values.etcd.members }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- include "lodger.claims" .Values.etcd.volume | nindent 2 }}
  selector:
    matchLabels:
      {{- include "lodger.selector" $etcd | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lodger.selector" $etcd | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "lodger.podFields" (append $etcd .Values.etcd.pod) | nindent 6 }}
      containers:
        - name: etcd
          image: {{ required "etcd.deploy needs etcd.image, an image of etcd 3.5" .Values.etcd.image | quote }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/data/etcd
            - --quota-backend-bytes={{ include "lodger.etcdQuota" . }}
            - --initial-cluster={{ join "," $members }}
            - --initial-advertise-peer-urls={{ $own }}:2380
            - --advertise-client-urls={{ $own }}:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/tls/ca.crt
            - --{{ . }}cert-file=/tls/tls.crt
            - --{{ . }}key-file=/tls/tls.key
            {{- end }}
            # A peer's certificate is still verified. This only spares comparing its new address with what DNS has cached.
            - --experimental-peer-skip-client-san-verification
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          readinessProbe:
            httpGet: {port: metrics, path: "/health?exclude=NOSPACE"}
            periodSeconds: 2
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.etcd.resources }}
          {{- include "lodger.confinement" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ include "lodger.etcdSecret" . | quote }}}
{{- if gt (len $hosts) 1 }}
---
{{ include "lodger.budget" $etcd }}
{{- end }}
{{- if not .Values.etcd.tlsSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "lodger.metadata" $etcd | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $authority := genCAWithKey "lodger-etcd-ca" 3650 (genPrivateKey "ecdsa") }}
  {{- $pair := genSignedCertWithKey "lodger-etcd" nil $hosts 3650 $authority (genPrivateKey "ecdsa") }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
  {{- end }}
{{- end }}
{{- end }}
