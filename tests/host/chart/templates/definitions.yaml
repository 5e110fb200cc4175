{{- range $number := until (int .Values.definitions) }}
{{- $group := printf "g%d.chart.test" (mod $number 4) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: part{{ $number }}s.{{ $group }}
spec:
  group: {{ $group }}
  scope: Namespaced
  names: {plural: part{{ $number }}s, kind: Part{{ $number }}}
  versions:
    {{- range $version := ternary (list "v1" "v1beta1" "v1alpha1") (list "v1") (eq (mod $number 3) 0) }}
    - name: {{ $version }}
      served: true
      storage: {{ eq $version "v1" }}
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-validations: [{rule: self.least <= self.most}]
              properties:
                least: {type: integer, default: 0}
                most: {type: integer, default: {{ $number }}}
                colour: {type: string, pattern: '^[a-z]+$', default: {{ $.Values.colour }}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
    {{- end }}
{{- end }}
