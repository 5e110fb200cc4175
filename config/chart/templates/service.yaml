apiVersion: v1
kind: Service
metadata:
  {{- include "lodger.metadata" (list . "gateway") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with pick .Values.service "type" "loadBalancerClass" "loadBalancerSourceRanges" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector:
    {{- include "lodger.selector" (list . "gateway") | nindent 4 }}
  ports:
    - name: https
      port: {{ .Values.service.port }}
      targetPort: https
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
