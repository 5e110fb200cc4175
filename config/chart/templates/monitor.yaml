{{- if .Values.metrics.podMonitor.enabled }}
{{- $metadata := include "lodger.metadata" (list . "gateway") | fromYaml -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge $metadata (dict "labels" (.Values.metrics.podMonitor.labels | default dict)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lodger.selector" (list . "gateway") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
