definitions:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: "kites.${id}.example.com"}
    spec:
      group: ${id}.example.com
      scope: Namespaced
      names: {plural: kites, kind: Kite}
      versions:
        - name: v1beta1
          served: true
          storage: true
          deprecated: true
          schema: &schema
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  properties:
                    span: {type: integer}
                    code: {type: string}
                    gone: {type: string}
                    spars:
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items: {type: object, required: [name], properties: {name: {type: string}, length: {type: integer}}}
        - {name: v1alpha1, served: true, storage: false, deprecated: true, deprecationWarning: Fly higher., schema: *schema}
        - {name: v0, served: false, storage: false, schema: *schema}
        - name: v1
          served: true
          storage: false
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: {type: object, properties: {span: {type: integer, maximum: 50}, fresh: {type: string, default: new}}}
base:
  apiVersion: ${id}.example.com/v1beta1
  kind: Kite
  spec: {span: 100, code: long, gone: soon, spars: [{name: a, length: 9}]}
vars:
  definition: /apis/apiextensions.k8s.io/v1/customresourcedefinitions/kites.${id}.example.com
  v1: /apis/${id}.example.com/v1/namespaces/${ns}/kites
  beta: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties
steps:
  - {do: "GET /apis/${id}.example.com", until: 200}
  - {name: w, do: "WATCH ${v1}"}
  - {do: POST}
  - {do: "GET ${v1}/${name}"}
  - {do: "GET /apis/${id}.example.com/v1alpha1/kites"}
  - {do: "POST ${v1}?dryRun=All", body: {apiVersion: "${id}.example.com/v1", kind: Kite, metadata: {name: new}, spec: {span: 1}}}
  - {do: "POST ${v1}", body: {apiVersion: "${id}.example.com/v1", kind: Kite, metadata: {name: new}, spec: {span: 1}}}
  - {do: "PATCH ${v1}/new?fieldManager=a", type: apply, body: {apiVersion: "${id}.example.com/v1", kind: Kite, spec: {span: 2}}, code: 409}
  - {do: "GET ${collection}"}
  - {do: "DELETE ${v1}/new"}
  - {do: READ w, events: 3}
  - name: tighten
    do: PATCH ${definition}
    type: json-patch
    mask: [metadata]
    body:
      - {op: add, path: "${beta}/code/maxLength", value: 2}
      - {op: add, path: "${beta}/spars/items/properties/length/maximum", value: 5}
      - {op: add, path: "${beta}/added", value: {type: string, default: later}}
      - {op: remove, path: "${beta}/gone"}
  - {name: the watch has ended, do: READ w, events: 1}
  - {name: pruned and defaulted on read, do: GET}
  - {name: ratcheted, do: PATCH, edit: {spec.span: 20, spec.spars: [{name: b, length: 1}, {name: a, length: 9}]}, code: 200}
  - {name: not ratcheted, do: PATCH, edit: {spec.code: longer, spec.spars: [{name: b, length: 9}]}, code: 422}
  - {name: w2, do: "WATCH ${v1}", events: 1}
  - name: move storage
    do: PATCH ${definition}
    type: json-patch
    mask: [metadata]
    body: [{op: add, path: /spec/versions/0/storage, value: false}, {op: add, path: /spec/versions/3/storage, value: true}]
  - {do: READ w2, events: 1}
  - {name: migrated, do: "PATCH ${v1}/${name}", body: {}}
  - {name: migrated already, do: "PATCH ${v1}/${name}", body: {}}
  - {name: seen in the old version, do: GET}
