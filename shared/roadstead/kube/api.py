"""Requests through the `kubernetes` package's asyncio client.

Its models drop the fields that they do not know, which would corrupt a job, so bodies stay plain JSON.
"""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import msgspec
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from roadstead.api.documents import Manifest
from roadstead.api.resources import Resource
from roadstead.errors import RoadsteadError

_PAGE = 500
# Each watch, and each log that is followed, takes one.
_CONNECTIONS = 200

Query = Mapping[str, str | int]


class KubeError(RoadsteadError):
    def __init__(self, status: int, message: str) -> None:
        """`status` is 0 if the API server did not answer."""
        super().__init__(message)
        self.status = status


def path_of(resource: Resource, namespace: str = "", name: str = "") -> str:
    root = "apis" if resource.group else "api"
    parts = (
        root,
        resource.api_version,
        f"namespaces/{namespace}" if namespace else "",
        resource.plural,
        name,
    )
    return "/" + "/".join(part for part in parts if part)


class KubeApi:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._configuration = Configuration()
        self._configuration.connection_pool_maxsize = _CONNECTIONS

    async def __aenter__(self) -> "KubeApi":
        await self._load_credentials()
        self._client = ApiClient(self._configuration)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def _load_credentials(self) -> None:
        try:
            if self._kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=self._configuration)
            else:
                await config.load_kube_config(self._kubeconfig, self._context, self._configuration, False)
        except (config.ConfigException, OSError, yaml.YAMLError) as error:
            source = self._kubeconfig or "the default kubeconfig"
            raise RoadsteadError(f"cannot use {source}: {error}") from None

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Manifest | None = None,
        timeout: float = 30,
        accept: str = "application/json, */*",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": content_type, "Accept": accept},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = (await self._client.call_api(*request, _request_timeout=timeout)).response
            async with response:
                if response.status == 401:  # Tokens from a kubeconfig are not refreshed by the library.
                    with suppress(RoadsteadError):
                        await self._load_credentials()
                if response.status >= 400:
                    raise KubeError(response.status, _message(await response.read()))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise KubeError(0, f"the API server did not answer: {error or type(error).__name__}") from None

    async def request(
        self, method: str, path: str, body: Manifest | None = None, query: Query | None = None
    ) -> Manifest:
        async with self.open(method, path, query, body) as response:
            data = await response.read()
        try:
            return msgspec.json.decode(data, type=dict[str, Any])
        except msgspec.DecodeError:
            raise KubeError(0, f"the API server's answer is not JSON: {_message(data)}") from None

    async def get(self, path: str) -> Manifest | None:
        try:
            return await self.request("GET", path)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    async def exists(self, path: str) -> bool:
        """It asks for the metadata alone, so a Secret's data never reaches this process."""
        try:
            async with self.open(
                "GET", path, accept="application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
            ):
                return True
        except KubeError as error:
            if error.status == 404:
                return False
            raise

    async def list(self, path: str, selector: str = "") -> tuple[list[Manifest], str]:
        """The items, and the resourceVersion to watch from."""
        items: list[Manifest] = []
        query: dict[str, str | int] = {"labelSelector": selector, "limit": _PAGE}
        while True:
            page = await self.request("GET", path, query=query)
            items += page["items"] or ()
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]


def _message(body: bytes) -> str:
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(body)["message"])
    return body[:500].decode(errors="replace").strip()
