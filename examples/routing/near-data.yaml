# Jobs of the queue `training` run on two of the GPU clusters in us-east, where their data is.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: near-data
  namespace: roadstead-system
spec:
  numberOfClusters: 2
  predicates:
  - requiredClusterSelector:
      labelSelector:
        matchLabels:
          region: us-east
          gpu: "true"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
  annotations:
    roadstead.dev/placement: near-data
spec:
  clusterQueue: cluster-queue
