"""Follows the hub's devices, once the Configuration charges some by a counter."""

import asyncio

import msgspec

from roadstead.api.claim_templates import COUNTERS
from roadstead.api.kueue.configuration import ResourceSettings
from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import DEVICE_CLASSES, RESOURCE_SLICES
from roadstead.kube.api import KubeApi
from roadstead.kube.informer import Informer
from roadstead_intake.hub.device_counters import DevicePool


class DeviceWatch:
    """Notes on each ResourceClaimTemplate what it costs, since only this intake knows the devices."""

    def __init__(self, api: KubeApi, tasks: asyncio.TaskGroup) -> None:
        self.version = 0
        """Goes up when the devices change."""
        self._tasks = tasks
        self._slices, self._classes = (
            Informer(api, each, self._on_change) for each in (RESOURCE_SLICES, DEVICE_CLASSES)
        )
        self._pool: DevicePool | None = None
        self._is_watching = False
        self._charging = asyncio.Lock()

    def _on_change(self, old: Manifest | None, new: Manifest | None) -> None:
        self.version, self._pool = self.version + 1, None

    async def annotations_for(self, template: Manifest, settings: ResourceSettings) -> dict[str, str]:
        if not (sources := settings.counter_sources):
            return {}
        async with self._charging:
            for informer in () if self._is_watching else (self._slices, self._classes):
                self._tasks.create_task(informer.run())
                await informer.synced.wait()
            self._is_watching = True
            self._pool = self._pool or DevicePool(self._slices.items.values(), dict(self._classes.items))
            charge = await asyncio.to_thread(self._pool.charge, template["spec"]["spec"], sources)
        return {COUNTERS: msgspec.json.encode(charge).decode()} if charge else {}
