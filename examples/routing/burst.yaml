# Fill the on-premises cluster first, and send only the overflow to the cloud.
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueConfig
metadata:
  name: workers
  annotations:
    roadstead.dev/dispatcher: Incremental
    roadstead.dev/step-size: "1"
spec:
  clusters: [on-premises, cloud]
