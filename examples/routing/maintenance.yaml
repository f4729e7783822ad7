# Move every job off a cluster, and send it no more. Delete this to use the cluster again.
apiVersion: roadstead.dev/v1alpha1
kind: Cordon
metadata:
  name: worker-cluster-1
spec:
  drain: true
