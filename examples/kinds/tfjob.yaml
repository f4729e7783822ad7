# Adds a kind. Apply it to the manager, and give it to each agent that may run the kind.
apiVersion: roadstead.dev/v1alpha1
kind: JobKind
metadata:
  name: tfjob
spec:
  apiVersion: kubeflow.org/v1
  kind: TFJob
  plural: tfjobs
  suspend: spec.runPolicy.suspend
  managedBy: spec.runPolicy.managedBy
  ttl: spec.runPolicy.ttlSecondsAfterFinished
  podSets:
  - {name: chief, template: spec.tfReplicaSpecs.Chief.template, count: spec.tfReplicaSpecs.Chief.replicas}
  - {name: ps, template: spec.tfReplicaSpecs.PS.template, count: spec.tfReplicaSpecs.PS.replicas}
  - {name: worker, template: spec.tfReplicaSpecs.Worker.template, count: spec.tfReplicaSpecs.Worker.replicas}
  ready: {condition: Running}
  succeeded: {condition: Succeeded}
  failed: {condition: Failed}
