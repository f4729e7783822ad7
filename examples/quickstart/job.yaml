# An ordinary Job. The label is all that Roadstead needs.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
  labels:
    kueue.x-k8s.io/queue-name: team-a
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sh, -c, 'echo "hello from pod $JOB_COMPLETION_INDEX"']
        resources:
          requests:
            cpu: 500m
            memory: 64Mi
