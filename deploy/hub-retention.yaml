# Only for a Configuration with objectRetentionPolicies.workloads.afterDeactivatedByKueue. Bind it to intake's account.
# To limit it to some namespaces, use a RoleBinding in each of them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-hub-retention
rules:
- apiGroups: ["", batch, sparkoperator.k8s.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, ray.io,
    workload.codeflare.dev]
  resources: [pods, jobs, sparkapplications, jobsets, pytorchjobs, mpijobs, trainjobs, rayjobs, tfjobs, jaxjobs,
    xgboostjobs, paddlejobs, appwrappers, rayclusters, rayservices]
  verbs: [delete]
