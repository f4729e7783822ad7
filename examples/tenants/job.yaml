# It needs 8 cpu, and vision reserves 6. So it waits until the tenants are converted.
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: vision}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [echo, trained on borrowed capacity]
        resources:
          requests: {cpu: 8, memory: 8Gi}
