"""A worker's Kubernetes API, as raw JSON."""
