# Requests are per pod: cpu in millicores, memory and storage in bytes, others as counts.
# `refused` is text that the message must contain.
- name: job-completions-only
  why: Parallelism defaults to 1 however many completions are asked for.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-completions-only
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      completions: 8
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: app
            image: example.invalid/app:1
            resources:
              requests:
                cpu: "1"
                memory: 1Gi
  expect:
    podSets:
    - name: main
      count: 1
      requests: {cpu: 1000, memory: 1073741824}

- name: job-completions-cap
  why: No more pods run at once than there are completions.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-completions-cap
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      parallelism: 10
      completions: 3
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: app
            image: example.invalid/app:1
            resources:
              requests: {cpu: 500m, memory: 256Mi}
  expect:
    podSets:
    - name: main
      count: 3
      requests: {cpu: 500, memory: 268435456}

- name: job-limits-fill-gaps
  why: A limit stands in for a missing request, resource by resource; an explicit zero request stays zero.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-limits-fill-gaps
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: app
            image: example.invalid/app:1
            resources:
              requests: {cpu: 500m}
              limits:
                cpu: "4"
                memory: 2Gi
                nvidia.com/gpu: 2
          - name: logs
            image: example.invalid/app:1
            resources:
              requests:
                cpu: "0"
              limits:
                cpu: "1"
                memory: 64Mi
  expect:
    podSets:
    - name: main
      count: 1
      requests: {cpu: 500, memory: 2214592512, nvidia.com/gpu: 2}

- name: job-sidecar-order
  why: A sidecar adds to the app and to init containers listed after it, not to those before it.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-sidecar-order
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      template:
        spec:
          restartPolicy: Never
          initContainers:
          - name: early
            image: example.invalid/app:1
            resources:
              requests: {cpu: 2200m, memory: 64Mi}
          - name: mesh
            image: example.invalid/app:1
            restartPolicy: Always
            resources:
              requests: {cpu: 500m, memory: 256Mi}
          - name: late
            image: example.invalid/app:1
            resources:
              requests:
                cpu: "2"
                memory: 128Mi
          containers:
          - name: app
            image: example.invalid/app:1
            resources:
              requests:
                cpu: "1"
                memory: 1Gi
  expect:
    podSets:
    - name: main
      count: 1
      requests: {cpu: 2500, memory: 1342177280}

- name: job-quantity-forms
  why: Bare YAML numbers, exponents, decimal and binary suffixes mix; 0.1 + 0.2 must be exactly 300m.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-quantity-forms
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: one
            image: example.invalid/app:1
            resources:
              requests: {cpu: 0.1, memory: 1.5Gi, ephemeral-storage: 2G}
          - name: two
            image: example.invalid/app:1
            resources:
              requests:
                cpu: 0.2
                memory: "25e7"
                ephemeral-storage: 500k
  expect:
    podSets:
    - name: main
      count: 1
      requests: {cpu: 300, memory: 1860612736, ephemeral-storage: 2000500000}

- name: job-pod-level
  why: A pod-level request replaces the container sum; a pod-level limit does not when containers request that resource.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-pod-level
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      parallelism: 2
      completions: 2
      template:
        spec:
          restartPolicy: Never
          resources:
            requests: {memory: 2Gi}
            limits:
              cpu: "4"
              memory: 2Gi
          containers:
          - name: app
            image: example.invalid/app:1
            resources:
              requests: {cpu: 500m, memory: 256Mi}
              limits: {nvidia.com/gpu: 1}
          - name: helper
            image: example.invalid/app:1
            resources:
              requests: {cpu: 250m}
  expect:
    podSets:
    - name: main
      count: 2
      requests: {cpu: 750, memory: 2147483648, nvidia.com/gpu: 1}

- name: job-bad-quantity
  why: GB is not a Kubernetes suffix.
  manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: job-bad-quantity
      namespace: team-a
      labels: {kueue.x-k8s.io/queue-name: main}
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: app
            image: example.invalid/app:1
            resources:
              requests:
                cpu: "1"
                memory: 2GB
  expect: {refused: memory}
