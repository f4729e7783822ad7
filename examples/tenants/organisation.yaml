apiVersion: roadstead.dev/v1alpha1
kind: Tenant
metadata: {name: acme}
spec:
  reserved: {cpu: 20, memory: 80Gi} # 4 cpu more than its children: a pool for whoever needs it
---
apiVersion: roadstead.dev/v1alpha1
kind: Tenant
metadata: {name: research}
spec:
  parent: acme # It names no amount, so it reserves what its children do.
  sharedLimit: {cpu: 8, memory: 32Gi}
---
apiVersion: roadstead.dev/v1alpha1
kind: Tenant
metadata: {name: vision}
spec:
  parent: research
  namespaces: [vision]
  sharedNamespaces: [notebooks]
  reserved: {cpu: 6, memory: 24Gi}
  weight: 2
---
apiVersion: roadstead.dev/v1alpha1
kind: Tenant
metadata: {name: speech}
spec:
  parent: research
  namespaces: [speech]
  sharedNamespaces: [notebooks]
  reserved: {cpu: 4, memory: 16Gi}
  sharedLimit: {cpu: 4, memory: 16Gi}
---
apiVersion: roadstead.dev/v1alpha1
kind: Tenant
metadata: {name: billing}
spec:
  parent: acme
  namespaces: [billing, billing-staging]
  reserved: {cpu: 6, memory: 24Gi}
  sharedLimit: {cpu: 0, memory: 0} # It lends, and never borrows.
---
# Weights count only under fair sharing. This replaces any Configuration that the fleet has.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
fairSharing:
  preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]
