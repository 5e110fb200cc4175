base:
  apiVersion: v1
  kind: Event
  involvedObject: {kind: Pod, name: a, namespace: "${ns}"}
  reason: Started
  message: " It started. "
  type: Normal
create:
  - {metadata.name: "Any:Name", metadata.finalizers: [plain]}
  - involvedObject.namespace: other
  - involvedObject.namespace: null
  - {eventTime: "2020-01-01T00:00:00.000001Z", reason: null}
  - eventTime: "2020-01-01T00:00:00.000001Z"
    reportingComponent: a
    reportingInstance: ${a*129}
    action: ${a*129}
    reason: ${a*129}
    message: ${a*1025}
update:
  - {message: other, count: 2}
  - involvedObject.namespace: other
table:
  - {}
  - {count: 3, source: {component: kubelet, host: a}, firstTimestamp: "2001-01-01T00:00:00Z", involvedObject.fieldPath: spec}
  - {series: {count: 4, lastObservedTime: "2001-01-01T00:00:00.000000Z"}, reportingComponent: a, involvedObject.name: null}
steps:
  - {do: POST, edit: {reportingComponent: a, count: 2, series: {lastObservedTime: "2001-01-01T00:00:00.000000Z"}}}
  - {do: "GET ${collection}?fieldSelector=source=a,involvedObject.kind=Pod,reason=Started,type=Normal"}
  - {do: "GET /apis/events.k8s.io/v1/namespaces/${ns}/events?fieldSelector=regarding.name=a,reportingController=a"}
