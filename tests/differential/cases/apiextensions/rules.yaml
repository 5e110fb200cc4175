name: rules
definitions:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: "kites.${id}.example.com"}
    spec:
      group: ${id}.example.com
      scope: Namespaced
      names: {plural: kites, kind: Kite}
      versions:
        - name: v1
          served: true
          storage: true
          subresources: {status: {}}
          schema:
            openAPIV3Schema:
              type: object
              x-kubernetes-validations:
                - {rule: "self.metadata.name.startsWith('sample') && self.kind == 'Kite'", message: must be a sample}
              properties:
                status:
                  type: object
                  properties:
                    height: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf, message: may not sink}]}
                spec:
                  type: object
                  x-kubernetes-validations:
                    - {rule: self.least <= self.most, messageExpression: "'least is %d'.format([self.least])", fieldPath: .least}
                    - {rule: "!has(self.a__dash__b) && !has(self.__namespace__)", reason: FieldValueForbidden, fieldPath: ".tags['a.b']"}
                    - {rule: self.most != 13, reason: FieldValueRequired, messageExpression: "string(1 / (self.most - 13))", message: luck}
                    - {rule: self.most != 14, reason: FieldValueDuplicate}
                    - {rule: "!has(self.note) || self.note.size() > 0"}
                  properties:
                    least: {type: integer}
                    most: {type: integer}
                    a-b: {type: string}
                    namespace: {type: string}
                    note: {type: string, nullable: true, maxLength: 5}
                    lift: {type: number, x-kubernetes-validations: [{rule: self / 2.0 > 1.0}]}
                    wait: {type: string, format: duration, x-kubernetes-validations: [{rule: "self < duration('1h')"}]}
                    day: {type: string, format: date, x-kubernetes-validations: [{rule: self.getFullYear() > 2000}]}
                    line: {x-kubernetes-int-or-string: true, x-kubernetes-validations: [{rule: "type(self) == string ? self == 'all' : self < 5"}]}
                    cloth:
                      type: string
                      maxLength: 9
                      x-kubernetes-validations: [{rule: "oldSelf.orValue('silk') == self", optionalOldSelf: true}]
                    bows:
                      type: array
                      maxItems: 5
                      x-kubernetes-list-type: set
                      items: {type: integer}
                      x-kubernetes-validations: [{rule: self == oldSelf}, {rule: "(self + [1]).size() == self.size()"}]
                    tags:
                      type: object
                      additionalProperties: {type: integer, x-kubernetes-validations: [{rule: self > 0}]}
                    spars:
                      type: array
                      maxItems: 5
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name]
                        properties: {name: {type: string}, length: {type: integer}}
                        x-kubernetes-validations: [{rule: self.length == oldSelf.length}]
base:
  apiVersion: ${id}.example.com/v1
  kind: Kite
  spec: {least: 1, most: 2, cloth: silk, bows: [1, 2], spars: [{name: a, length: 1}, {name: b, length: 2}]}
vars:
  definition: /apis/apiextensions.k8s.io/v1/customresourcedefinitions/kites.${id}.example.com
create:
  - metadata.name: other
  - spec.least: 3
  - spec.least: null
  - spec.a-b: a
  - spec.namespace: a
  - spec.most: 13
  - spec.most: 14
  - spec: {least: 1, most: 2, note: null, lift: 3, wait: 5m, day: "2001-01-01", line: all}
  - spec: {least: 1, most: 2, note: "", lift: 2, wait: 1d, day: "1999-01-01", line: 7, cloth: wool, bows: [2], tags: {a.b: 0}}
  - {spec.note: too long, spec.least: 3}
update:
  - {spec.bows: [2, 1], spec.spars: [{name: b, length: 2}, {name: c, length: 9}]}
  - {spec.bows: [1, 3], spec.spars: [{name: b, length: 1}], spec.cloth: wool}
steps:
  - {do: POST}
  - {do: "PATCH ${object}/status", edit: {status.height: 5}, code: 200}
  - {do: "PATCH ${object}/status", edit: {status.height: 4}, code: 422}
  - {name: w, do: WATCH, events: 1}
  - name: tighten
    do: PATCH ${definition}
    type: json-patch
    mask: [metadata]
    body:
      - op: add
        path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/most/x-kubernetes-validations
        value: [{rule: self > 5}]
  - {do: READ w, events: 1}
  - {name: ratcheted, do: PATCH, edit: {spec.least: 0}, code: 200}
  - {name: not ratcheted, do: PATCH, edit: {spec.most: 3}, code: 422}
---
name: compilation
base:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: "kites.${id}.example.com"}
  spec:
    group: ${id}.example.com
    scope: Cluster
    names: {plural: kites, kind: Kite}
    versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties: {span: {type: integer}, tail: {type: string}, bows: {type: array, items: {type: string}}}
create:
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: self.spam > 1}, {rule: has(self.metadata.labels)}, {rule: other}, {rule: self.span.a}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.span == 'a'"}, {rule: self.span == 1.0}, {rule: self.tail.startsWith(1)}, {rule: self.tail.shout()}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: self.span}, {rule: "self.span.all(a, true)"}, {rule: "[1, 'a'].size() > 0"}, {rule: has(self)}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.tail.matches('(')"}, {rule: "duration('soon') > duration('1s')"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.span >"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "true", messageExpression: self.span}, {rule: "true", messageExpression: self.spam}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: " "}, {rule: "true", message: " "}, {rule: "true", message: "a\nb"}, {rule: "true ||\ntrue"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "true", reason: Other}, {rule: "true", fieldPath: .spam}, {rule: "true", messageExpression: " "}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "true", optionalOldSelf: true}, {rule: oldSelf.span == 1, optionalOldSelf: true}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.bows.all(a, self.bows.all(b, a.contains(b)))", message: costly}]
  - spec.versions.0.schema.openAPIV3Schema.properties.bows.items:
      {type: integer, x-kubernetes-validations: [{rule: self == oldSelf}]}
  - spec.versions.0.schema.openAPIV3Schema.properties.span:
      {type: integer, default: 0, x-kubernetes-validations: [{rule: self > 0}]}
