apiVersion: v2
name: shop
description: Workloads that `helm install --wait` waits for.
version: 1.0.0
