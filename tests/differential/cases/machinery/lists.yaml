name: selectors
setup:
  - {apiVersion: v1, kind: Secret, metadata: {name: b, labels: {tier: web, n: "1", run: "${id}"}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: a-b, labels: {tier: db, n: "20", run: "${id}"}}, type: example.com/x}
  - {apiVersion: v1, kind: Secret, metadata: {name: a, labels: {tier: ""}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: a.c}}
vars: {all: "/api/v1/namespaces/${ns}/secrets"}
steps:
  - {do: "GET ${all}"}
  - {do: "GET ${all}/"}
  - {do: "GET /api/v1/secrets?labelSelector=run=${id}"}
  - {do: "GET /api/v1/secrets?fieldSelector=metadata.namespace=${ns}"}
  - {do: "GET /api/v1/namespaces/none-${id}/secrets"}
  - {do: "GET ${all}?labelSelector="}
  - {do: "GET ${all}?labelSelector=tier"}
  - {do: "GET ${all}?labelSelector=!tier"}
  - {do: "GET ${all}?labelSelector=tier="}
  - {do: "GET ${all}?labelSelector=tier==web"}
  - {do: "GET ${all}?labelSelector=tier!=web"}
  - {do: "GET ${all}?labelSelector= tier in (web, db) , n!=1"}
  - {do: "GET ${all}?labelSelector=tier notin (web,)"}
  - {do: "GET ${all}?labelSelector=tier in ()"}
  - {do: "GET ${all}?labelSelector=n>5"}
  - {do: "GET ${all}?labelSelector=n<5"}
  - {do: "GET ${all}?labelSelector=n>x"}
  - {do: "GET ${all}?labelSelector=tier in web"}
  - {do: "GET ${all}?labelSelector=tier,"}
  - {do: "GET ${all}?labelSelector=a/b/c"}
  - {do: "GET ${all}?labelSelector=tier=-"}
  - {do: "GET ${all}?labelSelector=tier=web&labelSelector=tier=db"}
  - {do: "GET ${all}?fieldSelector=metadata.name=a"}
  - {do: "GET ${all}?fieldSelector=metadata.name==none"}
  - {do: "GET ${all}?fieldSelector=metadata.name!=a,type=Opaque"}
  - {do: "GET ${all}?fieldSelector=metadata.name=a,metadata.name=b"}
  - {do: "GET ${all}?fieldSelector=metadata.namespace=default"}
  - {do: "GET ${all}?fieldSelector=metadata.name=a/b"}
  - {do: "GET ${all}?fieldSelector=type=Opaque&labelSelector=n"}
  - {do: "GET ${all}?fieldSelector=data.a=b"}
  - {do: "GET ${all}?fieldSelector=type"}
  - {do: "GET ${all}?fieldSelector=type=a%5C,b"}
  - {do: "GET ${all}?fieldSelector=type=a%5Cb"}
  - {do: "GET /api/v1/namespaces/${ns}/configmaps?fieldSelector=data.a=b"}
  - {do: "GET /api/v1/namespaces?fieldSelector=metadata.name=${ns},status.phase=Active"}
  - {do: "GET /api/v1/namespaces?fieldSelector=metadata.namespace=x"}
  - {do: "GET ${all}/a?labelSelector=none"}
---
name: pages
setup:
  - {apiVersion: v1, kind: Secret, metadata: {name: a, labels: {odd: "yes"}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: b}}
  - {apiVersion: v1, kind: Secret, metadata: {name: c, labels: {odd: "yes"}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: d}}
vars: {all: "/api/v1/namespaces/${ns}/secrets"}
steps:
  - {name: first, do: "GET ${all}?limit=2"}
  - {do: "GET ${all}?limit=4"}
  - {do: "GET ${all}?limit=0"}
  - {do: "GET ${all}?limit=-1"}
  - {do: "GET ${all}?limit=many"}
  - {name: odd, do: "GET ${all}?limit=1&labelSelector=odd"}
  - {do: "GET ${all}?limit=5&labelSelector=odd", query: {continue: "${odd.metadata.continue}"}}
  - {do: "DELETE ${all}/c"}
  - {do: "PATCH ${all}/d", edit: {metadata.labels.late: "yes"}}
  - {name: last, do: POST, body: {apiVersion: v1, kind: Secret, metadata: {name: e}}}
  - {name: same snapshot, do: "GET ${all}?limit=2", query: {continue: "${first.metadata.continue}"}}
  - {name: smaller page, do: "GET ${all}?limit=1", query: {continue: "${first.metadata.continue}"}}
  - {name: the rest, do: "GET ${all}", query: {continue: "${first.metadata.continue}"}}
  - {do: "GET ${all}?resourceVersion=0", query: {continue: "${first.metadata.continue}"}}
  - {do: "GET ${all}?resourceVersion=5", query: {continue: "${first.metadata.continue}"}}
  - {do: "GET ${all}?resourceVersion=0&resourceVersionMatch=NotOlderThan", query: {continue: "${first.metadata.continue}"}}
  - {do: "GET ${all}?continue=nonsense"}
  - {name: exact, do: "GET ${all}?resourceVersionMatch=Exact&resourceVersion=${first.metadata.resourceVersion}"}
  - {name: exact by limit, do: "GET ${all}?limit=9&resourceVersion=${first.metadata.resourceVersion}"}
  - {do: "GET ${all}?resourceVersionMatch=NotOlderThan&resourceVersion=${last.metadata.resourceVersion}"}
  - {do: "GET ${all}?resourceVersion=${first.metadata.resourceVersion}"}
  - {do: "GET ${all}?resourceVersion=0"}
  - {name: any revision ignores the limit, do: "GET ${all}?resourceVersion=0&limit=1"}
  - {do: "GET ${all}?resourceVersion=soon"}
  - {do: "GET ${all}?resourceVersionMatch=Exact"}
  - {do: "GET ${all}?resourceVersionMatch=Exact&resourceVersion=0"}
  - {do: "GET ${all}?resourceVersionMatch=Newest&resourceVersion=5"}
  - {do: "GET ${all}?sendInitialEvents=true"}
  - {do: "GET ${all}?timeoutSeconds=soon"}
  - {do: "GET ${all}?watch=false&allowWatchBookmarks=true&unheard=1"}
  - {name: future, do: "GET ${all}?resourceVersion=99999999999", mask: [message]}
---
name: delete all
setup:
  - {apiVersion: v1, kind: Secret, metadata: {name: a, labels: {odd: "yes"}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: b}}
  - {apiVersion: v1, kind: Secret, metadata: {name: c, labels: {odd: "yes"}, finalizers: [example.com/keep]}}
  - {apiVersion: v1, kind: Secret, metadata: {name: d}}
  - {apiVersion: v1, kind: Secret, metadata: {name: e}}
vars: {all: "/api/v1/namespaces/${ns}/secrets"}
steps:
  - {do: "DELETE ${all}?labelSelector=none"}
  - {do: "DELETE ${all}?labelSelector=a b"}
  - {do: "DELETE ${all}?fieldSelector=a=b"}
  - {do: "DELETE ${all}?propagationPolicy=Sideways"}
  - {do: "DELETE ${all}?labelSelector=odd"}
  - {do: "GET ${all}"}
  - {do: "DELETE ${all}?fieldSelector=metadata.name=b"}
  - {do: "DELETE ${all}?labelSelector=!odd", body: {preconditions: {uid: other}}}
  - {do: "DELETE ${all}"}
  - {do: "GET ${all}"}
  - {do: "DELETE /api/v1/secrets?labelSelector=run=${id}"}
  - {do: "DELETE /api/v1/namespaces?labelSelector=run=${id}"}
