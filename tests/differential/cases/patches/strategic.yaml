base:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {finalizers: [test.dev/a, test.dev/b], labels: {a: "1"}}
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec:
        volumes: [{name: v, emptyDir: {}}]
        tolerations: [{key: a, operator: Exists}]
        containers: [{name: a, image: "a:1"}, {name: b, image: "b:1"}, {name: c, image: "c:1"}]
steps:
  - {do: POST}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, text: "null"}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {metadata: {finalizers: [test.dev/c, test.dev/a]}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {metadata: {$deleteFromPrimitiveList/finalizers: [test.dev/a]}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {metadata: {$setElementOrder/finalizers: [test.dev/b, test.dev/a]}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {metadata: {labels: {$patch: replace, b: "2"}}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {metadata: {labels: {$patch: delete}}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {metadata: {annotations: {$patch: replace, a: "1"}}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {spec: {strategy: {$retainKeys: [type], type: Recreate}}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 422, body: {spec: {strategy: {type: Recreate}}}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {}, edit: {spec.template.spec.tolerations: [{operator: Exists}]}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {}, edit: {spec.template.spec.containers: [{name: x, image: x}]}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {}, edit: {spec.template.spec.containers: [{name: c}, {name: a}]}}
  - {do: "PATCH ?dryRun=All", type: strategic, code: 200, body: {}, edit: {spec.template.spec.containers: [{name: b, $patch: delete}]}}
  - do: PATCH ?dryRun=All
    type: strategic
    code: 200
    body: {spec: {template: {spec: {containers: [{$patch: replace}, {name: x, image: x}]}}}}
  - do: PATCH ?dryRun=All
    type: strategic
    code: 200
    body: {spec: {template: {spec: {volumes: [{name: v, secret: {secretName: s}, $retainKeys: [name, secret]}]}}}}
  - do: PATCH ?dryRun=All
    type: strategic
    code: 200
    body:
      spec:
        template:
          spec:
            $setElementOrder/containers: [{name: a}, {name: x}]
            containers: [{name: x, image: x}, {name: b, $patch: delete}]
  - {do: PATCH, type: strategic, code: 400, body: []}
  - {do: PATCH, type: strategic, code: 400, body: {spec: {$retainKeys: [paused], replicas: 2}}}
  - {do: PATCH, type: strategic, code: 400, body: {metadata: {$setElementOrder: []}}}
  - {do: PATCH, type: strategic, code: 400, body: {metadata: {$deleteFromPrimitiveList: []}}}
  - {do: PATCH, type: strategic, code: 500, body: {spec: {$patch: merge}}}
  - {do: PATCH, type: strategic, code: 500, body: {metadata: {finalizers: [1]}}}
  - {do: PATCH, type: strategic, code: 500, body: {metadata: {$setElementOrder/finalizers: 1}}}
  - {do: PATCH, type: strategic, code: 500, body: {metadata: {$setElementOrder/finalizers: [a], finalizers: [b]}}}
  - {do: PATCH, type: strategic, code: 500, body: {}, edit: {spec.template.spec.containers: [{image: x}]}}
  - {do: PATCH, type: strategic, code: 500, body: {}, edit: {spec.template.spec.containers: [{$patch: merge}]}}
---
name: selector that is replaced
base: {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 1, selector: {matchLabels: {a: "1"}}}}
steps:
  - {do: POST}
  - {do: PATCH, type: strategic, code: 200, body: {spec: {selector: {matchLabels: {b: "2"}}}}}
---
name: ports that share a merge key
base:
  apiVersion: v1
  kind: Service
  spec: {clusterIP: None, ports: [{name: tcp, port: 53}, {name: web, port: 80}, {name: udp, port: 53, protocol: UDP}]}
steps:
  - {do: POST}
  - {do: PATCH, type: strategic, code: 200, body: {spec: {ports: [{port: 53, appProtocol: dns}]}}}
  - {do: PATCH, type: strategic, code: 200, body: {spec: {ports: [{port: 53, $patch: delete}]}}}
