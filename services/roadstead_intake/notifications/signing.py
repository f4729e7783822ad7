"""Targets' secrets, and signatures as the Standard Webhooks specification has them."""

import base64
import hmac
from collections.abc import Iterable


class Secrets:
    def __init__(self, admin_token: str) -> None:
        self._admin_token = admin_token.encode(errors="replace")

    def of(self, target_uid: str, version: int) -> bytes:
        """The prefix keeps it apart from the keys that sign submissions.

        No receiver is told the UID, so none can test guesses at the token against its secret.
        """
        return hmac.digest(
            self._admin_token, f"notification-target/{target_uid}/{version}".encode(), "sha256"
        )


def shown(secret: bytes) -> str:
    return "whsec_" + base64.b64encode(secret).decode()


def signature_headers(secrets: Iterable[bytes], event_id: str, body: bytes, now: float) -> dict[str, str]:
    signed = f"{event_id}.{int(now)}.".encode() + body
    digests = (base64.b64encode(hmac.digest(secret, signed, "sha256")).decode() for secret in secrets)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now)),
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }
