apiVersion: v2
name: greeter
version: 0.1.0
kubeVersion: ">=1.34.0"
