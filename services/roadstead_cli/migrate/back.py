"""`migrate back`: asks intake to prepare the hub for Kueue's return, and waits until it has."""

import asyncio
from argparse import Namespace

from roadstead.api.parsing.quantity import parse_duration
from roadstead.errors import RoadsteadError
from roadstead.jobs.labels import annotations_of
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.webhook.server import CONFIGURATIONS
from roadstead.migration.hand_back import ASKED, DONE, FORCED, HAND_BACK, REFUSED

_POLL_SECONDS = 0.25


def run(args: Namespace) -> None:
    asyncio.run(_run(args))


async def _run(args: Namespace) -> None:
    path = path_of(CONFIGURATIONS["mutate"], "", "roadstead-hub")
    seconds = parse_duration(args.timeout, "--timeout")
    async with KubeApi(args.kubeconfig, args.kube_context) as api:

        async def state() -> str:
            if (item := await api.get(path)) is None or not item.get("webhooks"):
                raise RoadsteadError(
                    "Roadstead does not queue the jobs of this cluster; give the hub's kubeconfig"
                )
            return annotations_of(item).get(HAND_BACK, "")

        async def ask(request: str | None) -> None:
            await api.request("PATCH", path, {"metadata": {"annotations": {HAND_BACK: request}}})

        before = await state()
        if args.cancel:
            await ask(None)
            print("Roadstead queues the hub's jobs again, and adopts those that run.")
            return
        if before != DONE:
            await ask(FORCED if args.force else ASKED)
        try:
            async with asyncio.timeout(seconds):
                while (answer := await state()) in (ASKED, FORCED):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            advice = "`roadstead doctor` says why. Run this again to go on waiting, or with --cancel"
            raise RoadsteadError(f"intake has not finished after {args.timeout}; {advice}") from None
        if answer.startswith(REFUSED):
            await ask(None)
            advice = "Set stopPolicy: Hold on the ClusterQueues and let them finish, or give --force"
            raise RoadsteadError(f"nothing was handed back, since {answer.removeprefix(REFUSED)}. {advice}")
        if answer != DONE:
            raise RoadsteadError("somebody has cancelled it, or Kueue was installed before it had finished")
        print("The hub is ready for Kueue. Install it now, since nothing admits the hub's jobs until then.")
