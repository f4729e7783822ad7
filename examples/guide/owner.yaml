# It needs all that team-b owns.
apiVersion: batch/v1
kind: Job
metadata:
  name: owner
  labels:
    kueue.x-k8s.io/queue-name: team-b
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [echo, team-b has its quota back]
        resources:
          requests: {cpu: 4, memory: 1Gi}
