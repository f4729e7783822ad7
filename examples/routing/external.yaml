# A controller of your own chooses the clusters: see dispatcher.py.
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueConfig
metadata:
  name: workers
  annotations:
    roadstead.dev/dispatcher: example.com/least-busy
spec:
  clusters: [worker-cluster-1, worker-cluster-2]
