apiVersion: v2
name: roadstead
description: The manager of Roadstead, one batch queue over many Kubernetes clusters
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
