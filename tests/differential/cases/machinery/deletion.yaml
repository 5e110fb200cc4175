name: options
base: {apiVersion: v1, kind: Secret}
steps:
  - {name: made, do: POST}
  - {do: DELETE, body: {preconditions: {uid: other}}, code: 409}
  - {do: DELETE, body: {preconditions: {resourceVersion: "1"}}, mask: [message], code: 409}
  - {do: DELETE, body: {propagationPolicy: Sideways}}
  - {do: DELETE, body: {propagationPolicy: Orphan, orphanDependents: true}}
  - {do: "DELETE ?propagationPolicy=Sideways"}
  - {do: "DELETE ?gracePeriodSeconds=soon"}
  - {name: bad grace period, do: DELETE, body: {gracePeriodSeconds: soon}}
  - {do: "DELETE ?dryRun=All&gracePeriodSeconds=30"}
  - {do: "DELETE ?dryRun=All&gracePeriodSeconds=-5"}
  - {do: "DELETE ?dryRun=All&orphanDependents=true"}
  - {do: "DELETE ?dryRun=All&orphanDependents=false"}
  - {do: "DELETE ?dryRun=All&propagationPolicy=Orphan"}
  - {do: "DELETE ?dryRun=All&propagationPolicy=Foreground"}
  - {do: "DELETE ?dryRun=All&propagationPolicy=Background"}
  - {do: "DELETE ${object}", body: {apiVersion: meta.k8s.io/v1, kind: DeleteOptions, dryRun: [All], extra: 1}}
  - {do: "DELETE ${object}", body: {apiVersion: v1, kind: DeleteOptions, dryRun: [All]}}
  - name: the body wins over the query
    do: DELETE ?dryRun=All
    body: {preconditions: {uid: "${made.metadata.uid}", resourceVersion: "${made.metadata.resourceVersion}"}}
  - {do: GET}
---
name: finalizers
base: {apiVersion: v1, kind: Secret, metadata: {finalizers: [example.com/a, example.com/b]}}
steps:
  - {do: POST}
  - {name: marked, do: DELETE}
  - {name: again, do: DELETE}
  - {name: old option, do: "DELETE ?orphanDependents=false"}
  - {do: POST, code: 409}
  - {do: PATCH, edit: {metadata.finalizers: [example.com/a, example.com/b, example.com/c]}, code: 422}
  - {do: PATCH, body: {metadata: {deletionTimestamp: null}}}
  - {do: PATCH, edit: {metadata.deletionTimestamp: "2001-01-01T00:00:00Z"}}
  - {do: PATCH, edit: {metadata.deletionGracePeriodSeconds: 5}}
  - {do: PATCH, edit: {metadata.finalizers: [example.com/b], data.a: Yg==}}
  - {do: "PATCH ?dryRun=All", edit: {metadata.finalizers: []}}
  - {do: GET, code: 200}
  - {name: released, do: PUT, edit: {metadata.finalizers: null}}
  - {do: GET, code: 404}
---
name: propagation
base: {apiVersion: v1, kind: Secret}
steps:
  - {do: POST, edit: {metadata.name: a}}
  - {do: "DELETE ${collection}/a?propagationPolicy=Orphan"}
  - {do: POST, edit: {metadata.name: b}}
  - {do: "DELETE ${collection}/b?propagationPolicy=Foreground"}
  - {do: POST, edit: {metadata.name: c, metadata.finalizers: [orphan]}}
  - {do: "DELETE ${collection}/c?propagationPolicy=Background"}
  - {do: POST, edit: {metadata.name: d, metadata.finalizers: [orphan]}}
  - {do: "DELETE ${collection}/d?propagationPolicy=Foreground"}
  - {do: POST, edit: {metadata.name: e, metadata.finalizers: [foregroundDeletion]}}
  - {do: "DELETE ${collection}/e"}
  - {do: POST, body: {apiVersion: v1, kind: Event, metadata: {name: e}, involvedObject: {namespace: "${ns}"}}}
  - {do: "DELETE /api/v1/namespaces/${ns}/events/e?propagationPolicy=Orphan"}
  - do: POST
    body:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: j}
      spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}
  - {name: a job orphans by default, do: "DELETE /apis/batch/v1/namespaces/${ns}/jobs/j"}
---
name: grace
base: {apiVersion: v1, kind: Pod, spec: {nodeName: n, containers: [{name: c, image: i}]}}
steps:
  - {do: POST, edit: {spec.nodeName: null}}
  - {name: unscheduled, do: DELETE}
  - {do: POST, code: 201}
  - {do: "DELETE ?dryRun=All"}
  - {name: by default, do: DELETE}
  - {name: longer, do: "DELETE ?gracePeriodSeconds=60"}
  - {name: shorter, do: "DELETE ?gracePeriodSeconds=20"}
  - {name: not said, do: DELETE}
  - {name: an update does not end it, do: PATCH, edit: {metadata.labels.a: b}}
  - {name: forced, do: "DELETE ?gracePeriodSeconds=0"}
  - {do: POST, code: 201}
  - {name: negative, do: "DELETE ?gracePeriodSeconds=-5"}
  - {do: POST, edit: {metadata.name: done}}
  - {do: "PATCH ${collection}/done/status", edit: {status.phase: Succeeded}}
  - {name: finished, do: "DELETE ${collection}/done"}
  - {do: POST, edit: {metadata.name: kept, metadata.finalizers: [example.com/keep]}}
  - {do: "DELETE ${collection}/kept"}
  - {name: forced but kept, do: "DELETE ${collection}/kept?gracePeriodSeconds=0"}
  - {do: "PATCH ${collection}/kept", edit: {metadata.finalizers: []}}
  - {do: "GET ${collection}/kept", code: 404}
---
name: namespaces
base: {apiVersion: v1, kind: Namespace, spec: {finalizers: [example.com/keep]}}
vars: {secret: {apiVersion: v1, kind: Secret, metadata: {name: s, namespace: "sample-${id}"}}}
steps:
  - {name: in no namespace, do: POST, body: "${secret}", code: 404}
  - {do: "PATCH /api/v1/namespaces/${name}/secrets/s", body: {}}
  - {do: "PATCH ?fieldManager=m", type: apply, body: "${secret}"}
  - {do: POST}
  - {do: DELETE, body: {preconditions: {uid: other}}}
  - {do: "DELETE ?dryRun=All"}
  - {do: "PUT ${object}/finalize", edit: {spec.finalizers: ["a b"]}}
  - {do: "PUT ${object}/finalize", edit: {spec.finalizers: [example.com/keep]}}
  - {do: "GET ${object}/finalize"}
  - {do: "PATCH ${object}/status", edit: {status.phase: Terminating}}
  - {do: DELETE}
  - {name: in a terminating one, do: "POST ?dryRun=All", body: "${secret}", until: 403}
  - {do: "DELETE /api/v1/namespaces/default?dryRun=All"}
  - {do: "DELETE /api/v1/namespaces/kube-system?dryRun=All"}
  - {do: "DELETE /api/v1/namespaces/kube-public?dryRun=All"}
