{{/* Names, labels and addresses. */}}

{{- define "lodger.name" -}}
{{ contains "lodger" .Release.Name | ternary .Release.Name (printf "%s-lodger" .Release.Name) }}
{{- end }}

{{/* Each of these two takes the root and a component. */}}
{{- define "lodger.selector" -}}
app.kubernetes.io/name: lodger
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "lodger.metadata" -}}
name: {{ include "lodger.name" (first .) }}{{ if ne (last .) "gateway" }}-{{ last . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "lodger.selector" . | nindent 2 }}
{{- end }}

{{/* Empty if the tenants are in a volume. */}}
{{- define "lodger.onEtcd" -}}
{{ if or .Values.etcd.deploy (.Values.config.etcd).endpoints }}true{{ end }}
{{- end }}

{{- define "lodger.serviceHost" -}}
{{ include "lodger.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* What kubeconfigs name. Lodger's own default is the pod's address, which does not last. */}}
{{- define "lodger.url" -}}
{{- $port := .Values.service.port }}
{{- if or .Values.ingress.enabled .Values.tlsRoute.parentRefs }}
  {{- $port = 443 }}
{{- else if and .Values.config.domain (eq .Values.service.type "NodePort") }}
  {{- $port = .Values.service.nodePort }}
{{- end }}
{{- $host := .Values.config.domain | default (include "lodger.serviceHost" .) }}
{{- .Values.config.externalUrl | default (printf "https://%s:%d" $host (int $port) | trimSuffix ":443") }}
{{- end }}

{{/* The host names that an Ingress or a route must take, as a JSON list. */}}
{{- define "lodger.hosts" -}}
{{- $hosts := list }}
{{- with .Values.config.externalUrl }}
  {{- $host := (urlParse .).hostname | lower }}
  {{- if regexMatch "^[0-9.]+$|:" $host }}
    {{- fail "an Ingress or a TLSRoute routes by host name, so config.externalUrl cannot be an IP" }}
  {{- end }}
  {{- $hosts = append $hosts $host }}
{{- end }}
{{- with .Values.config.domain | default "" | lower | trimSuffix "." }}
  {{- $hosts = concat $hosts (list . (printf "*.%s" .)) }}
{{- end }}
{{- if not $hosts }}
  {{- fail "an Ingress or a TLSRoute needs a host name; set config.domain or config.externalUrl" }}
{{- end }}
{{- uniq $hosts | toJson }}
{{- end }}

{{/* The host names of the chart's etcd members, as a JSON list. */}}
{{- define "lodger.etcdHosts" -}}
{{- $name := printf "%s-etcd" (include "lodger.name" .) }}
{{- $hosts := list }}
{{- range until (int .Values.etcd.members) }}
  {{- $hosts = append $hosts (printf "%s-%d.%s.%s.svc" $name . $name $.Release.Namespace) }}
{{- end }}
{{- toJson $hosts }}
{{- end }}

{{- define "lodger.etcdSecret" -}}
{{ .Values.etcd.tlsSecret | default (printf "%s-etcd" (include "lodger.name" .)) }}
{{- end }}

{{/*
The quota of the chart's etcd, in bytes. Its volume also holds up to 1 GiB of write-ahead log, and a second copy of the
database while it is defragmented. etcd advises against more than 8 GiB.
*/}}
{{- define "lodger.etcdQuota" -}}
{{- $size := .Values.etcd.volume.size }}
{{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $bytes := mulf (regexFind "^[0-9.]+" $size) (get $units (regexFind "[A-Za-z]+$" $size)) | int64 }}
{{- max (div (sub $bytes 1073741824) 2) (div $bytes 8) | min 8589934592 }}
{{- end }}
