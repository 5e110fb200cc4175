{{/* What the gateway's pods and etcd's have in common. */}}

{{/* Takes the root, a component, and the user's own fields, which replace these. */}}
{{- define "lodger.podFields" -}}
{{- $selector := include "lodger.selector" (initial .) | fromYaml }}
{{- $fields := dict
  "enableServiceLinks" false
  "securityContext" (dict
    "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch"
    "seccompProfile" (dict "type" "RuntimeDefault"))
  "topologySpreadConstraints" (list (dict
    "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway"
    "labelSelector" (dict "matchLabels" $selector)))
}}
{{- range $key, $value := last . }}
  {{- $_ := set $fields $key $value }}
{{- end }}
{{- toYaml $fields }}
{{- end }}

{{- define "lodger.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a `volume` of the values. */}}
{{- define "lodger.claims" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote .size }}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "lodger.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "lodger.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "lodger.selector" . | nindent 6 }}
{{- end }}
