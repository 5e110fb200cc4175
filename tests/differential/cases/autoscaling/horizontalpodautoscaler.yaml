name: v2
base:
  apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
create:
  - spec: null
  - {spec.minReplicas: 0, spec.maxReplicas: -1}
  - spec.scaleTargetRef: {apiVersion: a/b/c, kind: a/b, name: ..}
  - spec.scaleTargetRef.apiVersion: v1
  - spec.scaleTargetRef: {kind: ReplicationController, name: web}
  - metadata.annotations: {autoscaling.alpha.kubernetes.io/metrics: "[]"}
  - spec.metrics: &metrics
      - {type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: a}, metric: {name: a, selector: {matchLabels: {type: a, name: b}}}, target: {type: Value, value: 1k}}}
      - {type: External, external: {metric: {name: a, selector: {matchExpressions: [{key: a, operator: In, values: [b]}]}}, target: {type: AverageValue, averageValue: 0.5}}}
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
      - {type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: 1}}}
      - {type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}
      - {type: ContainerResource, containerResource: {name: cpu, container: app, target: {type: Utilization, averageUtilization: 60}}}
  - spec.metrics: [{type: ""}, {type: Pods, resource: {name: cpu, target: {type: Utilization, averageUtilization: 1}}}, {type: Pods, pods: {}, object: {}}]
  - spec.metrics:
      - {type: External, external: {metric: {name: a/b}, target: {type: x}}}
      - {type: External, external: {metric: {name: a}, target: {type: Value, value: 0, averageValue: -1}}}
      - {type: Pods, pods: {metric: {name: a}, target: {type: Value, value: 1}}}
      - {type: Resource, resource: {}}
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 0, averageValue: 1}}}
      - {type: ContainerResource, containerResource: {}}
      - {type: ContainerResource, containerResource: {name: gpu, container: A, target: {type: Utilization, averageUtilization: 1}}}
  - spec.behavior: {}
  - spec.behavior: {scaleUp: {selectPolicy: Disabled, tolerance: 0.1}, scaleDown: {stabilizationWindowSeconds: 0}}
  - spec.behavior.scaleUp.policies: []
  - spec.behavior:
      scaleUp: {stabilizationWindowSeconds: -1, selectPolicy: x}
      scaleDown: {stabilizationWindowSeconds: 3601, policies: [{type: x, value: 0, periodSeconds: 0}, {type: Pods, value: 1, periodSeconds: 1801}]}
update:
  - spec.maxReplicas: 10
  - spec.minReplicas: 6
subresources:
  status:
    - status: {currentReplicas: 1, desiredReplicas: 2}
    - status: {currentReplicas: -1, desiredReplicas: -1}
table:
  - {}
  - status: {currentReplicas: 2, currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 7}}}]}
  - spec.metrics: *metrics
  - spec.metrics: *metrics
    status.currentMetrics: &readings
      - {type: Object, object: {describedObject: {kind: Service, name: a}, metric: {name: a}, current: {value: 5}}}
      - {type: External, external: {metric: {name: a}, current: {averageValue: 1}}}
      - {type: Resource, resource: {name: cpu, current: {averageUtilization: 7}}}
      - {type: Pods, pods: {metric: {name: a}, current: {averageValue: 2}}}
      - {type: ContainerResource, containerResource: {name: cpu, container: app, current: {averageUtilization: 1, averageValue: 1m}}}
  - spec.metrics:
      - {type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: 1}}}
      - {type: ContainerResource, containerResource: {name: memory, container: app, target: {type: AverageValue, averageValue: 1Gi}}}
vars: {v1: "/apis/autoscaling/v1/namespaces/${ns}/horizontalpodautoscalers"}
steps:
  - {do: POST, edit: {spec.metrics: *metrics, spec.behavior: {}}}
  - do: "PATCH ${object}/status"
    body: {status: {desiredReplicas: 1, currentMetrics: *readings, conditions: [{type: AbleToScale, status: "True", reason: A, message: a}]}}
  - {name: old, do: "GET ${v1}/${name}"}
  - {do: "PUT ${v1}/${name}", body: "${old}", edit: {spec.targetCPUUtilizationPercentage: 70}}
  - do: GET
---
name: v1
base:
  apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
create:
  - spec.targetCPUUtilizationPercentage: 50
  - spec.targetCPUUtilizationPercentage: 0
  - metadata.annotations: {autoscaling.alpha.kubernetes.io/metrics: '[{"type":"Pods","pods":{"metricName":"a","targetAverageValue":"1000m"}}]'}
  - metadata.annotations: {autoscaling.alpha.kubernetes.io/metrics: "{", note: a}
update:
  - spec.targetCPUUtilizationPercentage: 50
  - spec.maxReplicas: 0
subresources:
  status:
    - status: {currentReplicas: 1, desiredReplicas: 2, currentCPUUtilizationPercentage: 30}
table:
  - {}
