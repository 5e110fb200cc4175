base:
  apiVersion: events.k8s.io/v1
  kind: Event
  regarding: {kind: Pod, name: a, namespace: "${ns}"}
  eventTime: "2001-01-01T00:00:00.000001Z"
  reportingController: example.com/a
  reportingInstance: a
  action: Start
  reason: Started
  note: It started.
  type: Normal
create:
  - metadata.name: "Any:Name"
  - {eventTime: null, type: Other}
  - {reportingController: null, regarding.namespace: null}
  - series: {count: 1}
  - {deprecatedCount: 1, deprecatedSource.host: a}
  - {deprecatedFirstTimestamp: "2001-01-01T00:00:00Z", deprecatedLastTimestamp: "2001-01-01T00:00:00Z"}
update:
  - series: {count: 2, lastObservedTime: "2001-01-02T00:00:00.000000Z"}
  - series: {count: 1}
  - {note: a, reason: a, type: Warning, action: a, reportingController: b, reportingInstance: b, deprecatedCount: 2}
  - {regarding.name: b, related.name: c, deprecatedSource.host: a, eventTime: "2002-01-01T00:00:00.000001Z"}
  - {deprecatedFirstTimestamp: "2001-01-01T00:00:00Z", deprecatedLastTimestamp: "2001-01-01T00:00:00Z"}
table: [{}]
steps:
  - {do: POST}
  - {do: "GET /api/v1/namespaces/${ns}/events/${name}"}
