base:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  spec:
    rules:
      - host: "*.example.com"
        http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}
create:
  - spec: null
  - spec.rules: [{host: 192.0.2.1}, {host: "a.*"}, {host: A, http: {}}]
  - spec.rules.0.http.paths:
      - {}
      - {pathType: Other, backend: {service: {name: 1a}}}
      - {pathType: Exact, path: "a//./../%2f%2F/.", backend: {service: {port: {name: a, number: 1}}}}
      - {pathType: Prefix, path: /.., backend: {service: {name: a, port: {name: "1"}}}}
      - {pathType: ImplementationSpecific, path: a, backend: {service: {name: a, port: {number: 70000}}}}
      - {pathType: ImplementationSpecific, backend: {resource: {}, service: {}}}
  - spec.defaultBackend: {}
  - spec.defaultBackend.resource: {apiGroup: A, name: a/b}
  - {spec.tls: [{hosts: ["*", ""], secretName: A}], spec.ingressClassName: A}
  - metadata.annotations: {kubernetes.io/ingress.class: a}
  - {metadata.annotations: {kubernetes.io/ingress.class: a}, spec.ingressClassName: b}
update:
  - {metadata.annotations: {kubernetes.io/ingress.class: a}, spec.ingressClassName: b}
  - spec.rules: null
subresources:
  status:
    - status.loadBalancer.ingress: [{ip: 192.0.02.1}]
    - status.loadBalancer.ingress: [{ip: bad}, {hostname: 192.0.2.1}]
table:
  - {spec.rules.0.host: null, spec.ingressClassName: a, spec.tls: [{}]}
  - spec.rules: [{}, {host: a}, {host: b}, {host: c}]
  - {spec.rules: [{}, {host: a}, {host: b}, {host: c}, {}], status: {loadBalancer: {ingress: [{hostname: b}, {ip: 192.0.2.1}]}}}
---
base: {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/a}}
create:
  - spec: null
  - spec.controller: a
  - spec.controller: A/b c
  - spec.controller: a/${a*250}
  - spec.parameters: {namespace: a}
  - spec.parameters: {kind: K, name: a, scope: Namespace}
  - spec.parameters: {kind: K, name: a, scope: Namespace, namespace: A}
  - spec.parameters: {kind: K, name: a, scope: Other}
update:
  - spec.parameters: {kind: K, name: a}
  - spec.controller: example.com/b
table: [{}, {spec.parameters: {apiGroup: example.com, kind: K, name: a}}]
