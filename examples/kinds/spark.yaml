# Three pods of 1 CPU and 896Mi: Spark adds 384Mi of overhead to each heap of 512m.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: spark-pi
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  type: Scala
  mode: cluster
  image: spark:4.0.0
  sparkVersion: 4.0.0
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  driver:
    cores: 1
    memory: 512m
  executor:
    instances: 2
    cores: 1
    memory: 512m
