# Most fields are nullable, so that most applies succeed. A null in any other is refused, even one that the merge left.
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
            status: {type: object, nullable: true, properties: {replicas: {type: integer, nullable: true}, phase: {type: string, nullable: true}}}
            spec:
              type: object
              nullable: true
              properties:
                replicas: {type: integer, default: 1}
                set: {type: array, nullable: true, items: {type: integer}, x-kubernetes-list-type: set}
                atomicList: {type: array, items: {type: string}}
                atomicMap: {type: object, nullable: true, additionalProperties: {type: string, nullable: true}, x-kubernetes-map-type: atomic}
                nested:
                  type: object
                  nullable: true
                  additionalProperties: {type: object, nullable: true, properties: {x: {type: integer, nullable: true}, z: {type: integer}}}
                free: {type: object, nullable: true, x-kubernetes-preserve-unknown-fields: true}
                keyed:
                  type: array
                  nullable: true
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
