name: events
base:
  apiVersion: events.k8s.io/v1
  kind: Event
  eventTime: "2001-01-01T00:00:00.000001Z"
  regarding: {kind: Pod, namespace: "${ns}", name: p}
  related: {kind: Node, name: n}
  reportingController: example.com/c
  reportingInstance: i
  action: Start
  reason: Started
  note: It runs.
  type: Normal
vars: {old: "/api/v1/namespaces/${ns}/events"}
steps:
  - {name: old watch, do: "WATCH ${old}"}
  - {name: new watch, do: WATCH}
  - {do: POST}
  - {do: "GET ${old}/${name}"}
  - {do: "GET ${old}?fieldSelector=involvedObject.name=p"}
  - {do: "GET ${collection}?fieldSelector=regarding.name=p"}
  - {do: "GET ${collection}?fieldSelector=involvedObject.name=p"}
  - {do: "GET ${collection}", accept: table}
  - {do: "POST ${old}", body: {metadata: {name: "${name}"}, involvedObject: {namespace: "${ns}"}}, code: 409}
  - {do: "PATCH ${old}/${name}", edit: {message: It still runs., count: 2}}
  - {do: GET}
  - {do: PATCH, edit: {series: {count: 2, lastObservedTime: "2001-01-02T00:00:00.000000Z"}}}
  - {do: PATCH, edit: {note: Changed.}}
  - {do: "GET ${old}/${name}"}
  - do: POST ${old}
    body: {metadata: {name: old}, involvedObject: {namespace: "${ns}"}, source: {component: c}, count: 3, lastTimestamp: "2001-01-01T00:00:00Z"}
  - {do: "GET ${collection}"}
  - {do: "DELETE ${collection}/old"}
  - {do: "DELETE ${old}/${name}"}
  - {do: GET}
  - {do: READ old watch, events: 6}
  - {do: READ new watch, events: 6}
---
name: autoscalers
base:
  apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  spec:
    scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
    maxReplicas: 5
    metrics:
      - {type: Pods, pods: {metric: {name: rate}, target: {type: AverageValue, averageValue: 1k}}}
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
vars: {old: "/apis/autoscaling/v1/namespaces/${ns}/horizontalpodautoscalers"}
steps:
  - {name: old watch, do: "WATCH ${old}"}
  - {do: POST}
  - {name: seen, do: "GET ${old}/${name}"}
  - {do: "GET ${old}", accept: table}
  - {do: PUT, body: "${seen}", edit: {spec.maxReplicas: 6}}
  - {do: GET}
  - {do: "PATCH ${object}/status", edit: {status: {desiredReplicas: 2, conditions: [{type: AbleToScale, status: "True"}]}}}
  - {do: "PATCH ${object}", edit: {spec.behavior.scaleDown.stabilizationWindowSeconds: 10}}
  - {do: "GET ${old}"}
  - {do: READ old watch, events: 4}
  - do: PATCH ${old}/second?fieldManager=old
    type: apply
    body:
      apiVersion: autoscaling/v1
      kind: HorizontalPodAutoscaler
      metadata: {name: second}
      spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 2, targetCPUUtilizationPercentage: 50}
  - {do: "GET ${collection}/second"}
  - {do: "PATCH ${collection}/second?fieldManager=new", type: apply, edit: {metadata.name: second, spec.metrics: null}, code: 409}
  - {do: "DELETE ${old}/second"}
