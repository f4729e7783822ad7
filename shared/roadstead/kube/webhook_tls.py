"""The certificate that the webhook serves: its own, with the authority in a Secret, or a supplied one."""

import base64
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from roadstead.api.resources import Resource
from roadstead.errors import RoadsteadError
from roadstead.gate import certificates
from roadstead.gate.certificates import Pair
from roadstead.kube.api import KubeApi, path_of

SECRETS = Resource("Secret", "secrets", "v1", True)


class OwnCertificate:
    def __init__(self, api: KubeApi, namespace: str, secret: str, host: str) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.bundle = b""
        self._api = api
        self._namespace = namespace
        self._secret = secret
        self._host = host
        self._current: Pair | None = None

    async def refresh(self) -> None:
        now, path = datetime.now(UTC), path_of(SECRETS, self._namespace, self._secret)
        if (secret := await self._api.get(path)) is None:
            raise RoadsteadError(
                f"Secret {self._namespace}/{self._secret} does not exist; apply deploy/ again"
            )
        try:
            stored = [Pair.read(base64.b64decode(pem)) for _, pem in sorted(secret.get("data", {}).items())]
        except ValueError as error:
            raise RoadsteadError(f"Secret {self._secret} is damaged ({error}); empty it") from None
        authorities = certificates.renewed(stored, now)
        if authorities != stored:
            data = {f"ca-{n}.pem": base64.b64encode(each.pem).decode() for n, each in enumerate(authorities)}
            await self._api.replace(path, secret, {"data": data})
        if (pair := certificates.serving(self._current, authorities, self._host, now)) is not self._current:
            with tempfile.NamedTemporaryFile() as file:  # ssl reads nothing but files.
                file.write(pair.pem)
                file.flush()
                self.context.load_cert_chain(file.name)
        self._current, self.bundle = pair, b"".join(each.public_pem for each in authorities)


class SuppliedCertificate:
    """A folder as Kubernetes mounts a TLS Secret. Without ca.crt, somebody else must inject the bundle."""

    def __init__(self, folder: Path) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.bundle = b""
        self._folder = folder

    async def refresh(self) -> None:
        files, authority = (self._folder / "tls.crt", self._folder / "tls.key"), self._folder / "ca.crt"
        try:
            # A pair that is half replaced would spoil the context that is in use.
            ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(*files, password="")
            self.context.load_cert_chain(*files, password="")
            self.bundle = authority.read_bytes() if authority.exists() else b""
        except OSError as error:
            raise RoadsteadError(f"cannot use tls.crt and tls.key in {self._folder}: {error}") from None
