# One property for each rule by which a schema is changed when it is published.
type: object
properties:
  metadata: {type: object, properties: {name: {type: string, maxLength: 9}}}
  spec:
    type: object
    required: [size, maybe]
    x-kubernetes-validations: [{rule: 'true'}]
    oneOf: [{required: [size]}]
    properties:
      size: {type: number, default: 1, minimum: 0, example: 3, title: t, externalDocs: {url: 'https://example.com'}, maximum: 9.5}
      maybe: {type: object, nullable: true, properties: {a: {type: string}}}
      port: {x-kubernetes-int-or-string: true}
      spelledOutPort: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
      free: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {a: {type: string}}}
      freeList: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: string}}
      nullableList: {type: array, nullable: true, items: {type: string}}
      map: {type: object, required: [a], additionalProperties: {type: string, nullable: true}}
      host: {type: string, format: hostname, enum: [a]}
      inner: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: object}}}
      freeInner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
      restrictedPort: {x-kubernetes-int-or-string: true, anyOf: [{pattern: a}]}
      any: {type: object, additionalProperties: true}
