# For `lodger tenant create -f`, or `kubectl apply -f` with admin.kubeconfig.
apiVersion: lodger.dev/v1alpha1
kind: Tenant
metadata:
  name: acme
  labels:
    team: shop
spec:
  # External turns the workload controllers off, for those who bring their own.
  controllers: Builtin
  # Sets the imagePullPolicy of every container to Always.
  alwaysPullImages: false
