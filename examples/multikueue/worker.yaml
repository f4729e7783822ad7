# A worker's own quota. It needs no LocalQueue: jobs go to the ClusterQueue of the manager's name.
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: cluster-queue
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: default-flavor
      resources:
      - name: cpu
        nominalQuota: 50
      - name: memory
        nominalQuota: 100Gi
