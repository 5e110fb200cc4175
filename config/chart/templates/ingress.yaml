{{- if .Values.ingress.enabled }}
{{- $hosts := include "lodger.hosts" . | fromJsonArray }}
{{- $settings := dict "backend-protocol" "HTTPS" "ssl-passthrough" "true" }}
{{- if .Values.ingress.tlsSecret }}
  {{- $settings = dict "backend-protocol" "HTTPS" "proxy-body-size" "0" "proxy-request-buffering" "off"
    "proxy-read-timeout" "3600" "proxy-send-timeout" "3600" }}
{{- end }}
{{- $annotations := dict }}
{{- range $key, $value := $settings }}
  {{- $_ := set $annotations (print "nginx.ingress.kubernetes.io/" $key) $value }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "lodger.metadata" (list . "gateway") | nindent 2 }}
  annotations:
    {{- mergeOverwrite $annotations .Values.ingress.annotations | toYaml | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - secretName: {{ quote . }}
      hosts: {{ toJson $hosts }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "lodger.name" $ }}
                port: {name: https}
    {{- end }}
{{- end }}
