apiVersion: v2
name: roadstead-agent
description: The agent that joins one cluster to a Roadstead manager
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
