vars: {rbac: /apis/rbac.authorization.k8s.io/v1, default: labelSelector=kubernetes.io/bootstrapping=rbac-defaults}
steps:
  - do: GET /api/v1/namespaces?labelSelector=kubernetes.io/metadata.name in (default,kube-system,kube-public,kube-node-lease)
  - {name: the kubernetes Service, do: GET /api/v1/namespaces/default/services/kubernetes, mask: [spec.ports.0.targetPort]}
  - {do: GET /apis/scheduling.k8s.io/v1/priorityclasses/system-cluster-critical}
  - {do: GET /apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical}
  - {do: "DELETE /apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical?dryRun=All"}
  - {name: authentication settings, do: GET /api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication, mask: [data]}
  - name: cluster roles but the aggregated ones, which the reference has no controller to fill
    do: GET ${rbac}/clusterroles?${default}&fieldSelector=metadata.name!=admin,metadata.name!=edit,metadata.name!=view
  - {name: cluster role bindings, do: "GET ${rbac}/clusterrolebindings?${default}"}
  - {name: roles, do: "GET ${rbac}/roles?${default}"}
  - {name: role bindings, do: "GET ${rbac}/rolebindings?${default}"}
  - {name: service range, do: GET /apis/networking.k8s.io/v1/servicecidrs/kubernetes}
  - {name: a flow schema, do: GET /apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/exempt}
  - {name: a priority level, do: GET /apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/exempt}
  - {name: a local API service, do: GET /apis/apiregistration.k8s.io/v1/apiservices/v1.apps}
