"""Takes jobs and configuration from a Kubernetes cluster, the hub, and writes back what becomes of them."""
