{{- /* Refuses values that contradict each other, and upgrades that would leave the tenants behind. */}}
{{- $name := include "lodger.name" . }}
{{- $onEtcd := include "lodger.onEtcd" . }}
{{- $config := .Values.config }}

{{- if not (regexMatch "^[a-z][a-z0-9-]{0,46}$" $name) }}
  {{- fail (printf "%q must begin with a letter, and have no dot and at most 47 characters; choose another release name" $name) }}
{{- end }}
{{- range list "listen" "dataDir" "advertiseAddress" "peerAddress" "hostKubeconfig" "hostNamespace" }}
  {{- if hasKey $config . }}
    {{- fail (printf "the chart sets config.%s itself; remove it, and see the values `host` and `service`" .) }}
  {{- end }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not $onEtcd) }}
  {{- fail "several replicas need etcd; set etcd.deploy or config.etcd.endpoints" }}
{{- end }}
{{- if and .Values.etcd.deploy (pick ($config.etcd | default dict) "endpoints" "caFile" "certFile" "keyFile") }}
  {{- fail "with etcd.deploy, the chart sets the endpoints and files of config.etcd; remove them, or etcd.deploy" }}
{{- end }}
{{- if and .Values.host.namespace (not .Values.host.enabled) }}
  {{- fail "host.namespace needs host.enabled" }}
{{- end }}

{{- if ($config.metrics).listen }}
  {{- fail "the chart sets config.metrics.listen itself; remove it, and set metrics.enabled" }}
{{- end }}
{{- if and .Values.metrics.podMonitor.enabled (not .Values.metrics.enabled) }}
  {{- fail "metrics.podMonitor needs metrics.enabled" }}
{{- end }}

{{- with .Values.service }}
  {{- if and .nodePort (eq .type "ClusterIP") }}
    {{- fail "service.nodePort needs a service.type of NodePort or LoadBalancer" }}
  {{- end }}
  {{- if and (or .loadBalancerClass .loadBalancerSourceRanges) (ne .type "LoadBalancer") }}
    {{- fail "service.loadBalancerClass and loadBalancerSourceRanges need a service.type of LoadBalancer" }}
  {{- end }}
{{- end }}
{{- if hasSuffix ":0" (include "lodger.url" .) }}
  {{- fail "kubeconfigs under config.domain must name the node port; set service.nodePort or config.externalUrl" }}
{{- end }}
{{- if and .Values.ingress.enabled .Values.ingress.tlsSecret (not (or ($config.tls).clientsTrust ($config.tls).caCertFile)) }}
  {{- fail "with ingress.tlsSecret, kubeconfigs must trust that certificate; set config.tls.clientsTrust" }}
{{- end }}

{{- if .Release.IsUpgrade }}
  {{- if lookup "apps/v1" ($onEtcd | empty | ternary "Deployment" "StatefulSet") .Release.Namespace $name }}
    {{- fail "tenants do not move between a volume and etcd; keep this release's storage, or install another release" }}
  {{- end }}
  {{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-etcd" $name) }}
    {{- if or (not $.Values.etcd.deploy) (ne (int .spec.replicas) (int $.Values.etcd.members)) }}
      {{- fail (printf "the tenants are in this release's etcd; keep etcd.deploy, and etcd.members at %d" (int .spec.replicas)) }}
    {{- end }}
  {{- end }}
{{- end }}
