apiVersion: lodger.dev/v1alpha1
kind: Tenant
metadata: {name: test}
spec:
  simulation:
    nodePools:
      - {count: 3, zones: [a, b, c]}
    rules:
      - {image: "web:broken", exitCode: 1}
