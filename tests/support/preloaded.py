"""The process that forks services imports this, so that each intake finds Kubernetes' schemas loaded."""

from roadstead.api.schema import load_schemas

load_schemas()
