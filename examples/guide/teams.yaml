# Two teams own 4 CPU and 8Gi each. Either may borrow what the other leaves idle, and gets its own back on demand.
apiVersion: v1
kind: List
items:
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: team-a}
  spec: &team
    cohortName: company
    namespaceSelector: {}
    preemption: {reclaimWithinCohort: Any}
    resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
      - name: default-flavor
        resources:
        - {name: cpu, nominalQuota: 4}
        - {name: memory, nominalQuota: 8Gi}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: team-b}, spec: *team}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team-a}, spec: {clusterQueue: team-a}}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team-b}, spec: {clusterQueue: team-b}}
