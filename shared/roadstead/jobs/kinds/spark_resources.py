"""Computes the memory, cpu and number of Spark's pods, as Spark does.

A typed field of the application overrides its `sparkConf` key, except for the memory overhead factor.
"""

import math
import re
from typing import Any, Literal, NamedTuple

from roadstead.api.parsing.decode import Partial
from roadstead.api.parsing.quantity import LARGEST, parse_quantity
from roadstead.api.parsing.quoting import escaped
from roadstead.api.pod_objects import Count
from roadstead.errors import InvalidError, quoted

RoleName = Literal["driver", "executor"]

_MIB = 2**20
_SIZE = re.compile(r"([0-9]{1,19})(b|[kmgtp](i?)b?)?")
_BEFORE_BINARY_SUFFIXES = re.compile(r"v?([0-3]|4\.[01])(?![0-9])")
_RESOURCE_AMOUNT = re.compile(r"spark\.(driver|executor)\.resource\.([^.]+)\.amount")
_LEAST_OVERHEAD_MIB = 384
_JVM_FACTOR, _NON_JVM_FACTOR = 0.1, 0.4


class Gpu(Partial, frozen=True):
    name: str = ""
    quantity: int = 0


class PodSettings(Partial, frozen=True):
    cores: Count | None = None
    core_request: str | None = None
    core_limit: str | None = None
    memory: str | None = None
    memory_overhead: str | None = None
    gpu: Gpu = Gpu()
    instances: Count | None = None


class DynamicAllocation(Partial, frozen=True):
    enabled: bool = False
    initial_executors: Count | None = None
    min_executors: Count | None = None
    max_executors: Count | None = None


class Setting(NamedTuple):
    text: str
    field: str

    def whole_number(self, least: int = 0) -> int:
        if (
            not (self.text.isascii() and self.text.isdigit() and len(self.text) < 11)
            or int(self.text) < least
        ):
            raise InvalidError(self.field, f"{quoted(self.text)} is not a whole number of at least {least}")
        return int(self.text)

    def mebibytes(self, spark_version: str, bare_unit: int = _MIB) -> int:
        if (match := _SIZE.fullmatch(self.text.lower())) is None:
            problem = "is not a size for Spark; write a whole number with k, m, g or t, such as 512m or 2g"
            raise InvalidError(self.field, f"{quoted(self.text)} {problem}")
        if match[3] and _BEFORE_BINARY_SUFFIXES.match(spark_version):
            problem = f"is a size only from Spark 4.2, and sparkVersion is {escaped(spark_version, 40)}"
            raise InvalidError(self.field, f"{quoted(self.text)} {problem}; write {match[1]}{match[2][0]}")
        size: int = int(match[1]) * (1024 ** "bkmgtp".index(match[2][0]) if match[2] else bare_unit)
        if size > LARGEST // 8:
            raise InvalidError(self.field, f"{quoted(self.text)} is too large")
        return size // _MIB

    def factor(self) -> float:
        try:
            factor = float(self.text)
        except ValueError:
            factor = math.nan
        if not 0 <= factor < 1000:
            raise InvalidError(self.field, f"{quoted(self.text)} is not a factor; write it like 0.2")
        return factor

    def quantity(self) -> str:
        parse_quantity(self.text, self.field)
        return self.text


class Executors(NamedTuple):
    least: int
    most: int
    scaling: tuple[str, str] | None


class SparkSettings(Partial, frozen=True):
    """The fields of a SparkApplication's spec that size its pods."""

    driver: PodSettings = PodSettings()
    executor: PodSettings = PodSettings()
    spark_conf: dict[str, str] = {}
    spark_version: str = ""
    main_application_file: str = ""
    memory_overhead_factor: str | None = None
    dynamic_allocation: DynamicAllocation = DynamicAllocation()

    def conf(self, key: str) -> Setting | None:
        text = self.spark_conf.get(key)
        return None if text is None else Setting(text.strip(), f"spec.sparkConf[{escaped(key)}]")

    def _either(self, typed: int | str | None, field: str, key: str) -> Setting | None:
        return self.conf(key) if typed is None else Setting(str(typed).strip(), f"spec.{field}")

    def _is_on(self, key: str) -> bool:
        if (setting := self.conf(key)) is not None and setting.text.lower() not in ("true", "false"):
            raise InvalidError(setting.field, 'must be "true" or "false"')
        return setting is not None and setting.text.lower() == "true"

    def of(self, role: RoleName) -> PodSettings:
        return self.driver if role == "driver" else self.executor

    def core_request(self, role: RoleName) -> Setting | None:
        key = f"spark.kubernetes.{role}.request.cores"
        return self._either(self.of(role).core_request, f"{role}.coreRequest", key)

    def heap(self, role: RoleName) -> Setting | None:
        return self._either(self.of(role).memory, f"{role}.memory", f"spark.{role}.memory")

    def resources(self, role: RoleName) -> dict[str, dict[str, Any]]:
        """What Spark and the operator set on the main container."""
        pod, memory = self.of(role), f"{self._memory(role)}Mi"
        cores = self._either(pod.cores, f"{role}.cores", f"spark.{role}.cores")
        cpu = str(cores.whole_number(1) if cores else 1)
        if request := self.core_request(role):
            cpu = request.quantity()
        devices = self._devices(role)
        limits: dict[str, Any] = {"memory": memory, **devices}
        if limit := self._either(pod.core_limit, f"{role}.coreLimit", f"spark.kubernetes.{role}.limit.cores"):
            limits["cpu"] = limit.quantity()
            if parse_quantity(limit.text, "") < parse_quantity(cpu, ""):
                raise InvalidError(limit.field, f"is below the {cpu} cpu that the pod requests")
        return {"requests": {"cpu": cpu, "memory": memory, **devices}, "limits": limits}

    def _memory(self, role: RoleName) -> int:
        heap = given.mebibytes(self.spark_version) if (given := self.heap(role)) else 1024
        key = f"spark.{role}.memoryOverhead"
        overhead = self._either(self.of(role).memory_overhead, f"{role}.memoryOverhead", key)
        overhead = overhead or self.conf(f"spark.yarn.{role}.memoryOverhead")  # Its old name still counts.
        total = heap + (
            overhead.mebibytes(self.spark_version) if overhead else self._default_overhead(role, heap)
        )
        if role == "driver":
            return total
        if self.main_application_file.endswith(".py") and (
            python := self.conf("spark.executor.pyspark.memory")
        ):
            total += python.mebibytes(self.spark_version)
        if self._is_on("spark.memory.offHeap.enabled") and (
            off_heap := self.conf("spark.memory.offHeap.size")
        ):
            total += off_heap.mebibytes(self.spark_version, bare_unit=1)
        return total

    def _default_overhead(self, role: RoleName, heap: int) -> int:
        typed = self.memory_overhead_factor
        given = (
            self.conf(f"spark.{role}.memoryOverheadFactor")
            or self.conf("spark.kubernetes.memoryOverheadFactor")
            or (Setting(typed, "spec.memoryOverheadFactor") if typed else None)
        )
        on_jvm = not self.main_application_file.endswith((".py", ".R", ".r"))
        factor = given.factor() if given else _JVM_FACTOR if on_jvm else _NON_JVM_FACTOR
        floor = (
            None
            if re.match(r"v?[0-3]\.", self.spark_version)
            else self.conf(f"spark.{role}.minMemoryOverhead")
        )
        return max(int(factor * heap), floor.mebibytes(self.spark_version) if floor else _LEAST_OVERHEAD_MIB)

    def _devices(self, role: RoleName) -> dict[str, int]:
        devices = {}
        for key in self.spark_conf:
            if (match := _RESOURCE_AMOUNT.fullmatch(key)) and match[1] == role and (amount := self.conf(key)):
                vendor_key = f"{key.removesuffix('amount')}vendor"
                if not amount.whole_number():
                    continue
                if (vendor := self.conf(vendor_key)) is None:
                    raise InvalidError(
                        f"spec.sparkConf[{escaped(vendor_key)}]", "is required, such as nvidia.com"
                    )
                devices[f"{vendor.text}/{match[2]}"] = amount.whole_number()
        gpu = self.of(role).gpu
        return devices | {gpu.name: gpu.quantity} if gpu.name and gpu.quantity > 0 else devices

    def executors(self) -> Executors:
        given = self._either(self.executor.instances, "executor.instances", "spark.executor.instances")
        switch = "spark.dynamicAllocation.enabled"
        if not (self.dynamic_allocation.enabled or self._is_on(switch)):
            count = given.whole_number() if given else 1
            return Executors(count, count, None if given else ("spec.executor.instances", "set it"))
        # The operator passes the typed bounds on only with the typed switch.
        typed = self.dynamic_allocation if self.dynamic_allocation.enabled else DynamicAllocation()
        bounds = {"min": typed.min_executors, "initial": typed.initial_executors, "max": typed.max_executors}
        least, initial, most = (
            self._either(
                value, f"dynamicAllocation.{name}Executors", f"spark.dynamicAllocation.{name}Executors"
            )
            for name, value in bounds.items()
        )
        place = "spec.dynamicAllocation.%s" if typed.enabled else "spec.sparkConf[spark.dynamicAllocation.%s]"
        if most is None:
            raise InvalidError(
                place % "maxExecutors", "is required with dynamic allocation, and is what is charged"
            )
        for start in filter(None, (given, least, initial)):
            if start.whole_number() > most.whole_number(1):
                raise InvalidError(start.field, "is greater than maxExecutors, which Spark refuses")
        scaling = (place % "enabled", "switch it off, and set spec.executor.instances")
        return Executors(least.whole_number() if least else 0, most.whole_number(1), scaling)
