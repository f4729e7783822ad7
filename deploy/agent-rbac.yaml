# All that an agent needs on its worker. Bind both roles to the agent's user or service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-agent
rules:
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, get, list, watch, patch, delete]
# Leave out a kind, and the agent claims no job of it. To end a RayJob, it needs get and delete on rayclusters.
- apiGroups: [sparkoperator.k8s.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, ray.io, workload.codeflare.dev]
  resources: [sparkapplications, jobsets, pytorchjobs, mpijobs, trainjobs, rayjobs, tfjobs, jaxjobs, xgboostjobs,
    paddlejobs, appwrappers, rayclusters, rayservices]
  verbs: [create, get, list, watch, patch, delete]
- apiGroups: [apps, leaderworkerset.x-k8s.io]
  resources: [deployments, statefulsets, leaderworkersets]
  verbs: [create, get, list, watch, patch, delete]
# AppWrapper's webhook refuses a component that the agent could not create itself. The agent creates none of these.
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [podgroups]
  verbs: [create]
# It needs list, watch and delete for the pods of every kind, the rest for bare Pods, and patch for topology.
- apiGroups: [""]
  resources: [pods]
  verbs: [create, get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# To tell a job's owner why its pods cannot be made or started, and to see that an autoscaler adds nodes for them.
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch] # and create, with --create-namespaces
# To see whether a job can start here. Only metadata is asked for, and what is left out is taken to exist.
- apiGroups: [""]
  resources: [secrets, serviceaccounts, persistentvolumeclaims]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, update, delete] # the last three for those that travel with a job
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, update, delete] # for those that travel with a job, and create for an AppWrapper's
# To count the devices that pods claim. Leave these out, and the agent takes no job that claims any.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [get, list, watch, create, update, delete] # the last three for those that travel with a job
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, provisioningrequestconfigs, resourceflavors, topologies]
  verbs: [list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues/status, localqueues/status]
  verbs: [patch]
# To ask the cluster's autoscaler for a job's nodes.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [create, list, watch, delete]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create, list, watch, delete]
# To see how large a job's pods would be here, and whether the nodes have room for them.
- apiGroups: [""]
  resources: [limitranges, nodes]
  verbs: [list, watch]
- apiGroups: [node.k8s.io, trainer.kubeflow.org, roadstead.dev]
  resources: [runtimeclasses, clustertrainingruntimes, trainingruntimes, jobkinds]
  verbs: [list, watch]
# For --on-hub and --local-jobs. `admit` lets its writes pass Roadstead's webhook.
- apiGroups: [roadstead.dev]
  resources: [jobs]
  verbs: [admit]
- apiGroups: [batch]
  resources: [jobs/status]
  verbs: [patch]
# To see whether Kueue is installed, beside which --admission own starts no job.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  verbs: [list, watch]
# For --admission kueue.
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [create, list, watch, patch, delete]
---
apiVersion: v1
kind: Namespace
metadata: {name: roadstead-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: roadstead-agent, namespace: roadstead-system}
rules:
# The agent remembers which store it works with, and keeps a journal of its jobs for a restore.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create, get, update]
# For the Fence policy: the agent's processes tell each other when they last reached the bus.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, get, patch]
