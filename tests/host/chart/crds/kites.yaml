apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kites.chart.test
spec:
  group: chart.test
  scope: Namespaced
  names: {plural: kites, kind: Kite}
  versions:
    - name: v1
      served: true
      storage: true
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [colour]
              properties:
                colour: {type: string, maxLength: 16, x-kubernetes-validations: [{rule: self != 'black'}]}
                tails: {type: integer, default: 1}
    - name: v1beta1
      served: true
      storage: false
      schema: *schema
