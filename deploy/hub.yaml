# All that `roadstead intake --hub` needs. Bind both roles to its user or service account.
apiVersion: v1
kind: Namespace
metadata: {name: roadstead-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-hub
rules:
# It suspends jobs and mirrors their status. It can neither create nor delete one.
- apiGroups: &groups ["", batch, sparkoperator.k8s.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, ray.io,
    workload.codeflare.dev]
  resources: [pods, jobs, sparkapplications, jobsets, pytorchjobs, mpijobs, trainjobs, rayjobs, tfjobs, jaxjobs,
    xgboostjobs, paddlejobs, appwrappers, rayclusters, rayservices]
  verbs: [get, list, watch, patch]
- apiGroups: *groups
  resources: [pods/status, jobs/status, sparkapplications/status, jobsets/status, pytorchjobs/status, mpijobs/status,
    trainjobs/status, rayjobs/status, tfjobs/status, jaxjobs/status, xgboostjobs/status, paddlejobs/status,
    appwrappers/status, rayclusters/status, rayservices/status]
  verbs: [patch]
# A Workload's owner reference has blockOwnerDeletion.
- apiGroups: *groups
  resources: [pods/finalizers, jobs/finalizers, sparkapplications/finalizers, jobsets/finalizers, pytorchjobs/finalizers,
    mpijobs/finalizers, trainjobs/finalizers, rayjobs/finalizers, tfjobs/finalizers, jaxjobs/finalizers,
    xgboostjobs/finalizers, paddlejobs/finalizers, appwrappers/finalizers, rayclusters/finalizers, rayservices/finalizers]
  verbs: [update]
# Lets its writes pass its own webhook.
- apiGroups: [roadstead.dev]
  resources: [jobs]
  verbs: [admit]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, multikueueclusters, multikueueconfigs,
    provisioningrequestconfigs, resourceflavors, topologies, workloadpriorityclasses]
  verbs: [get, list, watch, patch] # patch, for finalizers
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks/status, clusterqueues/status, cohorts/status, localqueues/status, multikueueclusters/status,
    workloads/status]
  verbs: [patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues]
  verbs: [create] # only for --default-cluster-queue
- apiGroups: ["", scheduling.k8s.io, node.k8s.io, trainer.kubeflow.org, roadstead.dev]
  resources: [namespaces, limitranges, priorityclasses, runtimeclasses, clustertrainingruntimes, trainingruntimes, jobkinds,
    cordons, accesses, notificationtargets, tenants, tenantconversions]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates, resourceslices, deviceclasses]
  verbs: [get, list, watch]
- apiGroups: [roadstead.dev]
  resources: [tenants/status]
  verbs: [patch]
- apiGroups: [cluster.open-cluster-management.io]
  resources: [addonplacementscores, managedclusters, managedclustersets, managedclustersetbindings, placements,
    placementdecisions]
  verbs: [get, list, watch]
# Services, for their admission gates, and to report one whose pods are not queued.
- apiGroups: [apps, leaderworkerset.x-k8s.io]
  resources: [deployments, statefulsets, leaderworkersets]
  verbs: [list, watch]
# Owners of jobs and pods, to tell the children of a queued job. Add any other kind that stands between them.
- apiGroups: [batch, apps, leaderworkerset.x-k8s.io]
  resources: [cronjobs, deployments, replicasets, statefulsets, leaderworkersets]
  verbs: [get]
# To ask whether whoever makes a child is its owner's controller.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# To point conversion at itself.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [admissionchecks.kueue.x-k8s.io, clusterqueues.kueue.x-k8s.io, cohorts.kueue.x-k8s.io,
    localqueues.kueue.x-k8s.io, multikueueclusters.kueue.x-k8s.io, multikueueconfigs.kueue.x-k8s.io,
    provisioningrequestconfigs.kueue.x-k8s.io, resourceflavors.kueue.x-k8s.io, topologies.kueue.x-k8s.io,
    workloadpriorityclasses.kueue.x-k8s.io, workloads.kueue.x-k8s.io]
  verbs: [get, patch]
# To see whether Kueue runs.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [c1f6bfd2.kueue.x-k8s.io]
  verbs: [list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [roadstead-hub]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: roadstead-hub, namespace: roadstead-system}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [roadstead-hub]
  verbs: [get, patch]
---
# It fills these three in.
apiVersion: v1
kind: Secret
metadata: {name: roadstead-hub, namespace: roadstead-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: roadstead-hub}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: roadstead-hub}
