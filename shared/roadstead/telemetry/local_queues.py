"""What the services' metrics of LocalQueues share."""

from roadstead.api.catalog import Catalog
from roadstead.api.objects import ConfigObject

LOCAL_QUEUE = ("name", "namespace")


def measured_local_queues(catalog: Catalog) -> list[ConfigObject]:
    """The LocalQueues that have metrics."""
    return (
        catalog.every("LocalQueue") if catalog.settings.feature_gates.get("LocalQueueMetrics", True) else []
    )
