{{- $config := deepCopy .Values.config }}
{{- $own := dict "listen" "0.0.0.0:8443" "externalUrl" (include "lodger.url" .) }}
{{- $names := ($config.tls).names | default list }}
{{- $_ := set $own "tls" (dict "names" (append $names (include "lodger.serviceHost" .) | uniq)) }}

{{- if .Values.host.enabled }}
  {{- $_ := set $own "hostKubeconfig" "in-cluster" }}
  {{- with .Values.host.namespace }}
    {{- $_ := set $own "hostNamespace" . }}
  {{- end }}
  {{- /* Lodger opens the fence to its own address, but some network plugins match no pod by its address. */}}
  {{- $network := ($config.isolation).network | default dict }}
  {{- $dnsPort := ($config.host).dnsPort | default 8453 }}
  {{- $gateway := dict "namespace" .Release.Namespace "podLabels" (include "lodger.selector" (list . "gateway") | fromYaml) }}
  {{- $ports := list (dict "port" 8443) (dict "port" $dnsPort) (dict "port" $dnsPort "protocol" "UDP") }}
  {{- $_ := set $own "isolation" (dict "network" (dict
    "ingressFrom" (append ($network.ingressFrom | default list) $gateway)
    "egressTo" (append ($network.egressTo | default list) (merge (dict "ports" $ports) $gateway))))
  }}
{{- end }}

{{- if .Values.metrics.enabled }}
  {{- $_ := set $own "metrics" (dict "listen" "0.0.0.0:9090") }}
{{- end }}

{{- if .Values.etcd.deploy }}
  {{- $urls := list }}
  {{- range include "lodger.etcdHosts" . | fromJsonArray }}
    {{- $urls = append $urls (printf "https://%s:2379" .) }}
  {{- end }}
  {{- $_ := set $own "etcd" (dict "endpoints" $urls "caFile" "/tls/ca.crt" "certFile" "/tls/tls.crt" "keyFile" "/tls/tls.key") }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lodger.metadata" (list . "gateway") | nindent 2 }}
data:
  lodger.yaml: |
    {{- mergeOverwrite $config $own | toYaml | nindent 4 }}
