# The cheapest cluster with room gets the job. Prices are by flavor, for a core or a GiB.
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueConfig
metadata:
  name: workers
  annotations:
    roadstead.dev/dispatcher: Cheapest
spec:
  clusters: [on-demand, spot]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueCluster
metadata:
  name: on-demand
  annotations:
    roadstead.dev/prices: "{default-flavor: {cpu: 0.04, memory: 0.005}}"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueCluster
metadata:
  name: spot
  annotations:
    roadstead.dev/prices: "{default-flavor: {cpu: 0.012, memory: 0.002}}"
