"""Whether Kueue runs on the hub. Two queues over the same jobs would run them twice."""

import time
from contextlib import suppress
from datetime import datetime

from roadstead.api.resources import LEASES
from roadstead.jobs.labels import annotations_of
from roadstead.kube.api import KubeApi
from roadstead.kube.informer import Informer
from roadstead.kube.kueue_webhooks import kueue_evidence
from roadstead.kube.webhook.server import CONFIGURATIONS
from roadstead.migration.hand_back import HAND_BACK

KUEUE_LEASE = "c1f6bfd2.kueue.x-k8s.io"


class KueueDetector:
    """Watches for the two things that an installed Kueue has: its webhook configuration and its Lease."""

    def __init__(self, api: KubeApi, own_webhooks: str) -> None:
        self._own_webhooks = own_webhooks
        self.webhooks = Informer(api, CONFIGURATIONS["mutate"], lambda old, new: None)
        self.leases = Informer(api, LEASES, lambda old, new: None)

    @property
    def hand_back(self) -> str:
        """How far the hub is on its way back to Kueue."""
        own = self.webhooks.items.get(self._own_webhooks)
        return annotations_of(own).get(HAND_BACK, "") if own else ""

    def evidence(self) -> str:
        """Why Kueue seems to run there, or empty.

        A restart of Kueue leaves its webhooks, and so goes unseen.
        """
        if evidence := kueue_evidence(self.webhooks.items):
            return evidence
        if self.webhooks.items.get(self._own_webhooks, {}).get("webhooks"):
            return ""  # Any tenant can make a Lease, so one may delay the cut-over but never undo it.
        for key, item in self.leases.items.items():
            spec = item.get("spec", {})
            if spec.get("holderIdentity") and spec.get("renewTime"):
                with suppress(ValueError):  # Go has a year 0.
                    age = time.time() - datetime.fromisoformat(spec["renewTime"]).timestamp()
                    if age < 2 * spec.get("leaseDurationSeconds", 15):
                        return f"its controller holds the Lease {key}"
        return ""
