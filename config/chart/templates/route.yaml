{{- with .Values.tlsRoute.parentRefs }}
{{- /* TLSRoute has been v1 since Gateway API 1.5. */}}
{{- $isStable := $.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/TLSRoute" -}}
apiVersion: gateway.networking.k8s.io/{{ $isStable | ternary "v1" "v1alpha2" }}
kind: TLSRoute
metadata:
  {{- include "lodger.metadata" (list $ "gateway") | nindent 2 }}
spec:
  parentRefs: {{ toJson . }}
  hostnames: {{ include "lodger.hosts" $ }}
  rules:
    - backendRefs:
        - name: {{ include "lodger.name" $ }}
          port: {{ $.Values.service.port }}
{{- end }}
