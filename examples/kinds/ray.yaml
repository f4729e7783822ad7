# A Ray cluster and a Ray service. Each holds its quota until it is deleted or preempted.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: notebook
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  headGroupSpec:
    template:
      spec:
        containers:
        - name: ray
          image: rayproject/ray:2.46.0
          resources:
            requests: {cpu: 1, memory: 2Gi}
  workerGroupSpecs:
  - groupName: crew
    replicas: 2
    template:
      spec:
        containers:
        - name: ray
          image: rayproject/ray:2.46.0
          resources:
            requests: {cpu: 1, memory: 1Gi}
---
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: model
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  serveConfigV2: |
    applications:
    - {name: model, import_path: model.app}
  rayClusterConfig:
    headGroupSpec:
      template:
        spec:
          containers:
          - name: ray
            image: rayproject/ray:2.46.0
            resources:
              requests: {cpu: 1, memory: 2Gi}
