apiVersion: v2
name: lodger
description: A Kubernetes cluster for every tenant, from one gateway
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
