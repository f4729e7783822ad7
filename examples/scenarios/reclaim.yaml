# Team A borrows all of team B's quota, and then B wants it back.
name: reclaim
config:
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: spot}}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: team-a}
  spec: &team
    cohortName: company
    namespaceSelector: {}
    preemption: {reclaimWithinCohort: Any}
    resourceGroups:
    - coveredResources: [cpu]
      flavors:
      - name: spot
        resources: [{name: cpu, nominalQuota: 4}]
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: team-b}, spec: *team}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: a}, spec: {clusterQueue: team-a}}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: b}, spec: {clusterQueue: team-b}}
steps:
- submit: &job
    apiVersion: batch/v1
    kind: Job
    metadata: {name: a1, labels: {kueue.x-k8s.io/queue-name: a}}
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {requests: {cpu: 4}}}]
- submit: {<<: *job, metadata: {name: a2, labels: {kueue.x-k8s.io/queue-name: a}}}
- submit: {<<: *job, metadata: {name: b1, labels: {kueue.x-k8s.io/queue-name: b}}}
- submit: {<<: *job, metadata: {name: b2, labels: {kueue.x-k8s.io/queue-name: b}}}
- finish: a1
