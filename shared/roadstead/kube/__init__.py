"""A cluster's Kubernetes API, as raw JSON."""
