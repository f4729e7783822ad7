"""Manifests: reading them, their types, and what makes them valid."""
