# All that an agent needs on its worker. Bind it to the agent's user or service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-agent
rules:
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, delete] # only those left behind by a Job of its own
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch] # and create, with --create-namespaces
# To see whether a job can start here. Only metadata is asked for, and what is left out is taken to exist.
- apiGroups: [""]
  resources: [secrets, serviceaccounts, persistentvolumeclaims]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, update] # the last two for those that travel with a job
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors]
  verbs: [list, watch]
