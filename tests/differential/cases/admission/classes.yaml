# The reference reads classes from a cache, so each scenario waits for a reply that only its class can cause.
name: default storage class
setup:
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: "usual-${id}", annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
    provisioner: example.com/disk
    allowVolumeExpansion: true
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: "fixed-${id}"}, provisioner: example.com/disk}
base: {apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
vars:
  bound: {status: {phase: Bound}}
  larger: {spec: {resources: {requests: {storage: 2Gi}}}}
steps:
  - {name: growing, do: POST, edit: {spec.storageClassName: "usual-${id}"}}
  - {name: bind growing, do: "PATCH ${object}/status", body: "${bound}"}
  - {name: grow, do: PATCH, body: "${larger}", until: 200}
  - {name: fixed, do: POST, edit: {metadata.name: fixed, spec.storageClassName: "fixed-${id}"}}
  - {name: bind fixed, do: "PATCH ${collection}/fixed/status", body: "${bound}"}
  - {name: grow fixed, do: "PATCH ${collection}/fixed", body: "${larger}", code: 403}
  - {name: by default, do: POST, edit: {metadata.name: plain}}
  - {name: none, do: POST, edit: {metadata.name: none, spec.storageClassName: ""}}
  - {name: annotated, do: POST, edit: {metadata.name: old, metadata.annotations: {volume.beta.kubernetes.io/storage-class: a}}}
  - {name: protected already, do: POST, edit: {metadata.name: kept, metadata.finalizers: [kubernetes.io/pvc-protection, a.io/b]}}
---
name: default ingress class
setup:
  - apiVersion: networking.k8s.io/v1
    kind: IngressClass
    metadata: {name: "usual-${id}", annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}
    spec: {controller: example.com/ingress}
base: {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}
steps:
  - {name: named, do: POST, edit: {metadata.name: named, spec.ingressClassName: other}}
  - {name: annotated, do: POST, edit: {metadata.name: old, metadata.annotations: {kubernetes.io/ingress.class: other}}}
  - {name: by default, do: POST, showing: spec.ingressClassName}
