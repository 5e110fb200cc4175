name: keywords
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
          schema:
            openAPIV3Schema:
              type: object
              properties:
                metadata: {type: object, properties: {name: {type: string, maxLength: 20}}}
                spec:
                  type: object
                  required: [span]
                  properties:
                    span: {type: integer, minimum: 1, maximum: 2000000, multipleOf: 2}
                    lift: {type: number, minimum: 0.5, exclusiveMinimum: true, maximum: 1000000, exclusiveMaximum: true, multipleOf: 0.1}
                    flies: {type: boolean, default: true}
                    cloth: {type: string, enum: [silk, paper], default: paper}
                    code: {type: string, minLength: 2, maxLength: 4, pattern: '^\w+$'}
                    note: {type: string, nullable: true, default: none}
                    line: {x-kubernetes-int-or-string: true, pattern: m$}
                    bows: {type: array, minItems: 1, maxItems: 3, x-kubernetes-list-type: set, items: {type: string}}
                    knots: {type: array, items: {type: integer, default: 7}}
                    tags: {type: object, minProperties: 1, maxProperties: 2, additionalProperties: {type: string, maxLength: 3}}
                    spars:
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name, side]
                      items: {type: object, required: [name], properties: {name: {type: string}, side: {type: string, default: left}}}
                    frame:
                      type: object
                      properties: {wood: {type: string}, metal: {type: string}, mass: {type: integer}}
                      oneOf: [{required: [wood]}, {required: [metal]}]
                      anyOf: [{properties: {mass: {maximum: 5}}}, {properties: {mass: {minimum: 50}}}]
                      allOf: [{properties: {wood: {minLength: 3}}}, {maxProperties: 2}]
                      not: {required: [wood], properties: {wood: {enum: [lead]}}}
                    extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    cargo: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                    as:
                      type: object
                      properties:
                        bsonobjectid: {type: array, items: {type: string, format: bsonobjectid}}
                        uri: {type: array, items: {type: string, format: uri}}
                        email: {type: array, items: {type: string, format: email}}
                        hostname: {type: array, items: {type: string, format: hostname}}
                        ipv4: {type: array, items: {type: string, format: ipv4}}
                        ipv6: {type: array, items: {type: string, format: ipv6}}
                        cidr: {type: array, items: {type: string, format: cidr}}
                        mac: {type: array, items: {type: string, format: mac}}
                        uuid: {type: array, items: {type: string, format: uuid}}
                        uuid4: {type: array, items: {type: string, format: uuid4}}
                        isbn: {type: array, items: {type: string, format: isbn}}
                        creditcard: {type: array, items: {type: string, format: creditcard}}
                        ssn: {type: array, items: {type: string, format: ssn}}
                        hexcolor: {type: array, items: {type: string, format: hexcolor}}
                        rgbcolor: {type: array, items: {type: string, format: rgbcolor}}
                        byte: {type: array, items: {type: string, format: byte}}
                        date: {type: array, items: {type: string, format: date}}
                        duration: {type: array, items: {type: string, format: duration}}
                        time: {type: array, items: {type: string, format: date-time}}
                        short: {type: array, items: {type: string, format: k8s-short-name}}
                        long: {type: array, items: {type: string, format: k8s-long-name}}
base: {apiVersion: "${id}.example.com/v1", kind: Kite, spec: {span: 2}}
create:
  - metadata.name: ${a*21}
  - metadata.finalizers: [bare, with.dot]
  - spec.span: null
  - spec.span: -1
  - spec.span: 2000002
  - spec.span: 2.5
  - spec.span: two
  - spec.lift: 0.5
  - spec.lift: 0.7
  - spec.lift: 0.75
  - spec.lift: 1000000
  - {spec.flies: "yes", spec.cloth: wool, spec.tags: [], spec.bows: {}}
  - spec.code: a
  - spec.code: ééééé
  - spec.code: éé
  - spec: {span: 2, note: null, cloth: null, code: null, knots: [1, null], tags: {a: b, c: null}}
  - spec.bows: [null]
  - spec.as: {byte: [[104, 105]], time: [[a]], uuid: [[]]}
  - spec.code: [a]
  - spec.line: 5
  - spec.line: 5 ft
  - spec.line: true
  - {spec.bows: [], spec.tags: {}}
  - {spec.bows: [a, a, a, b], spec.tags: {a: long, b: b, c: c}}
  - spec.spars: [{name: a}, {name: a, side: left}, {name: a, side: right}, {}]
  - spec.frame: {wood: ash}
  - spec.frame: {}
  - spec.frame: {wood: a, metal: tin, mass: 9}
  - spec.frame: {wood: lead}
  - spec.extra: {a: [{b: null}], c: 1.0}
  - spec.cargo: {apiVersion: v1, kind: Pod, metadata: {labels: {a: b}}, spec: {any: 1}}
  - spec.cargo: {}
  - spec.cargo: {apiVersion: a/b/c, kind: A_B, metadata: {name: a/b, labels: {"!": b}}}
  - spec.as:
      bsonobjectid: [507f1f77bcf86cd799439011, 507f]
      uri: ["https://example.com/a?b", /a, a/b, "mailto:a@b", "http://a b/", "http://a:b/", ""]
      email: [a@example.com, "A <a@b>", a, a@, a b@c]
      hostname: [example.com, a, a-b, -a, a_b, a.b, a.1, example.com.]
      mac: ["00:11:22:33:44:55", 0011.2233.4455, "00:11"]
  - spec.as:
      ipv4: [1.2.3.4, 01.2.3.4, 1.2.3, "::1", "::ffff:1.2.3.4"]
      ipv6: ["::1", 1.2.3.4, "1::2::3"]
      cidr: [10.0.0.1/8, 10.0.0.0/33, "::/0", 10.0.0.0]
      uuid: [123e4567-e89b-12d3-a456-426614174000, 123e4567e89b12d3a456426614174000, 123e]
      uuid4: [123e4567-e89b-42d3-a456-426614174000, 123e4567-e89b-12d3-a456-426614174000]
  - spec.as:
      isbn: [0-306-40615-2, 978-0-306-40615-7, 0-306-40615-3]
      creditcard: [4111 1111 1111 1111, 4111 1111 1111 1112]
      ssn: [123-45-6789, "123456789"]
      hexcolor: ["#fff", a0b1c2, "#ffff"]
      rgbcolor: ["rgb(1, 2,255)", "rgb(1,2,256)"]
      byte: [YQ==, YQ, ""]
  - spec.as:
      date: ["2020-02-29", "2021-02-29", "20200101"]
      duration: [1h30m, 1.5s, 3 days, 2w, "0", "5", soon, ""]
      time: ["2020-01-01T00:00:00Z", "2020-01-01t00:00:00.5+01:00", "2020-01-01T00:00:00", "2020-01-01", "2020-01-01T24:00:00Z"]
      short: [a-b, a.b]
      long: [a.b, A]
update:
  - spec.span: 4
  - spec.span: 3
  - metadata.labels: {a: b}
  - metadata.resourceVersion: null
table:
  - {}
steps:
  - {do: POST, edit: {spec.unknown: 1, other: 2, metadata.odd: 3}}
  - {do: "PATCH ?fieldValidation=Strict", edit: {spec.unknown: 1}}
  - {do: PATCH, type: strategic, edit: {spec.span: 4}}
  - {do: "PATCH ?fieldManager=a", type: apply, edit: {spec.spars: [{name: a}], spec.bows: [a]}}
  - {do: "PATCH ?fieldManager=b", type: apply, edit: {spec.spars: [{name: b}], spec.bows: [b]}}
  - {do: "PATCH ?fieldManager=b", type: apply, edit: {spec.span: 4}, code: 409}
  - {do: "PATCH ?fieldManager=a", type: apply}
  - {name: null applied, do: "PATCH ?fieldManager=n", type: apply, text: '{"apiVersion": "${id}.example.com/v1", "kind": "Kite", "metadata": {"name": "${name}"}, "spec": {"code": null, "tags": {"a": null}, "frame": null}}', code: 422}
  - {name: null with a default applied, do: "PATCH ?fieldManager=n&force=true", type: apply, text: '{"apiVersion": "${id}.example.com/v1", "kind": "Kite", "metadata": {"name": "${name}", "creationTimestamp": null}, "spec": {"cloth": null, "note": null, "extra": {"a": null}}}', code: 200}
  - {name: tagged, do: "PATCH ?fieldManager=t", type: apply, edit: {spec.tags: {a: b}}, code: 200}
  - {name: null left by the merge, do: "PATCH ?fieldManager=t", type: apply, edit: {spec.tags: {}}, code: 422}
  - {do: "GET ${object}/status"}
  - {do: "GET ${collection}"}
  - {do: DELETE}
  - {do: POST, edit: {kind: Keel}, name: of another kind}
  - {do: "POST ${collection}", edit: {kind: null}, name: of no kind}
---
name: subresources
definitions:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: "fleets.${id}.example.com"}
    spec:
      group: ${id}.example.com
      scope: Namespaced
      names: {plural: fleets, kind: Fleet, listKind: Armada}
      versions:
        - name: v1
          served: true
          storage: true
          subresources:
            status: {}
            scale: {specReplicasPath: .spec.size.wanted, statusReplicasPath: .status.ships, labelSelectorPath: .status.selector}
          selectableFields: [{jsonPath: .spec.port}, {jsonPath: .spec.size.wanted}]
          additionalPrinterColumns:
            - {name: Size, type: integer, jsonPath: .spec.size.wanted}
            - {name: Whole, type: string, jsonPath: .spec.size, priority: 1}
            - {name: Wrong, type: boolean, jsonPath: .spec.port}
            - {name: Since, type: date, jsonPath: .spec.port}
            - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  properties:
                    port: {type: string}
                    size: {type: object, properties: {wanted: {type: integer, maximum: 10}}}
                status:
                  type: object
                  default: {ships: 0}
                  properties:
                    ships: {type: integer, maximum: 10}
                    selector: {type: string}
                    conditions: {type: array, items: {type: object, properties: {type: {type: string}, status: {type: string}}}}
base: {apiVersion: "${id}.example.com/v1", kind: Fleet, spec: {port: hull, size: {wanted: 2}}}
create:
  - status: {ships: 20}
  - spec.size.wanted: -1
update:
  - {status.ships: 3, spec.port: leith}
subresources:
  status:
    - {status.ships: 3, spec.port: leith, metadata.labels: {a: b}}
    - status.ships: 11
    - status.ships: -1
  scale:
    - spec.replicas: 5
    - spec.replicas: 11
    - metadata.resourceVersion: null
table:
  - status: {conditions: [{type: Other, status: "False"}, {type: Ready, status: "True"}]}
  - spec: {}
steps:
  - {name: made, do: POST}
  - {do: POST, edit: {metadata.name: other, spec: {port: leith}}}
  - {name: w, do: "WATCH ${collection}?fieldSelector=spec.size.wanted=3&resourceVersion=${made.metadata.resourceVersion}"}
  - {do: "PATCH ${object}/status", edit: {status: {ships: 1, selector: a=b}}}
  - {do: "PATCH ${object}/scale", edit: {spec.replicas: 3}}
  - {do: "PATCH ${object}/scale", edit: {spec.replicas: 4}}
  - {do: READ w, events: 2}
  - {do: "GET ${collection}/other/scale"}
  - {do: "GET ${collection}?fieldSelector=spec.port=leith"}
  - {do: "GET ${collection}?fieldSelector=spec.other=leith"}
  - {do: "GET /apis/${id}.example.com/v1", until: 200, mask: [resources.*.storageVersionHash]}
  - {do: "DELETE ${collection}"}
