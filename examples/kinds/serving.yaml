# Services that hold their quota until they are deleted or preempted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  replicas: 2
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      containers:
      - name: server
        image: busybox:1
        command: [httpd, -f]
        resources:
          requests: {cpu: 500m}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  replicas: 2
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
      - name: server
        image: busybox:1
        command: [httpd, -f]
        resources:
          requests: {cpu: 500m}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: sharded
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
        - name: shard
          image: busybox:1
          command: [httpd, -f]
          resources:
            requests: {cpu: 500m}
