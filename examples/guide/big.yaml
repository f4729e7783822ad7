# It needs 6 cpu, which is more than team-a owns.
apiVersion: batch/v1
kind: Job
metadata:
  name: big
  labels:
    kueue.x-k8s.io/queue-name: team-a
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "3600"]
        resources:
          requests: {cpu: 6, memory: 1Gi}
