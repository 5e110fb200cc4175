apiVersion: v1
kind: ServiceAccount
metadata:
  name: hook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hook
rules:
  - {apiGroups: [chart.test], resources: [kites], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hook}
subjects: [{kind: ServiceAccount, name: hook, namespace: {{ .Release.Namespace }}}]
---
# Prints the OpenAPI index, and then the document that it names for one group. It has one try.
apiVersion: batch/v1
kind: Job
metadata:
  name: read-openapi
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: hook
      restartPolicy: Never
      containers:
        - name: read
          image: {{ .Values.hookImage }}
          command:
            - sh
            - -eo
            - pipefail
            - -c
            - |
              kubectl get --raw '/openapi/v3?timeout=32s' | tee /tmp/index
              echo
              kubectl get --raw "$(grep -o '/openapi/v3/apis/g0.chart.test/v1?hash=[0-9A-F]*' /tmp/index)" |
                grep -o '"kind":"Part[0-9]*"' | sort -u | wc -l
---
apiVersion: batch/v1
kind: Job
metadata:
  name: take-stock
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: hook
      restartPolicy: Never
      containers:
        - name: count
          image: {{ .Values.hookImage }}
          command: [sh, -ec, 'kubectl create configmap stock --from-literal=kites="$(kubectl get kites -o name)"']
