"""A mutating webhook of a test's own."""

import base64
import json
import ssl
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.ports import free_port

_HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@asynccontextmanager
async def mutating_pods(plane, namespace, steps_for):
    """`steps_for` gives the JSON patch of each new pod. It comes into force a moment later."""

    async def mutate(request):
        review = await request.json()
        steps = json.dumps(steps_for(review["request"]["object"]))
        answer = {"uid": review["request"]["uid"], "allowed": True, "patchType": "JSONPatch"}
        return web.json_response(review | {"response": answer | {"patch": _encoded(steps.encode())}})

    app, port, tls = web.Application(), free_port(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    app.router.add_post("/", mutate)
    tls.load_cert_chain(certificate := plane.directory / "cert.pem", plane.directory / "key.pem")
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    hook = {
        "name": f"{namespace}.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": _encoded(certificate.read_bytes())},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await plane.create(_HOOKS, {"metadata": {"name": namespace}, "webhooks": [hook]})
    try:
        yield
    finally:
        await plane.request("DELETE", f"{_HOOKS}/{namespace}")
        await runner.cleanup()


def _encoded(data):
    return base64.b64encode(data).decode()
