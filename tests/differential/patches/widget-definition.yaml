apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.patches.test.dev}
spec:
  group: patches.test.dev
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, properties: {replicas: {type: integer}, phase: {type: string}}}
            spec:
              type: object
              properties:
                replicas: {type: integer, default: 1}
                set: {type: array, items: {type: integer}, x-kubernetes-list-type: set}
                atomicList: {type: array, items: {type: string}}
                atomicMap: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                nested:
                  type: object
                  additionalProperties: {type: object, properties: {x: {type: integer}, z: {type: integer}}}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
                keyed:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name, zone]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      zone: {type: string, default: here}
                      note: {type: string, nullable: true}
                      tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
