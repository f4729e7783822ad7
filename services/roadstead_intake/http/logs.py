"""A job's logs: from its worker while its pods are there, and afterwards the last lines that were stored."""

import hashlib
import secrets
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from roadstead.bus.errors import UnavailableError
from roadstead.errors import ConflictError, NotFoundError
from roadstead.protocol.messages import AGENT_LOGS, LOG_CLOSED, LogPage, LogRequest
from roadstead.protocol.records import RESULTS, run_key, uid_of
from roadstead.time_slices import WORKING_FOR, next_turn
from roadstead_intake.store.store import Store
from roadstead_intake.store.workload_state import WorkloadState

_TIMEOUT_SECONDS = 10.0
# An agent answers within a second. A follower sees nothing until a lost answer has been given up.
_FOLLOWING_SECONDS = 4.0


def choose_attempt(state: WorkloadState, number: int | None) -> tuple[str, str]:
    """The cluster and the run key of that attempt, or else of the latest that had a cluster."""
    name = state.workload.name
    if state.workload.external is not None:
        raise NotFoundError(f"Workload {name} has no logs here, since its own controller runs it")
    ran = {past.number: past.cluster for past in state.history if past.cluster}
    if (attempt := state.open_attempt) is not None:
        if state.report is None and number in (None, attempt.number):
            raise ConflictError("", f"job {name} is only starting on {attempt.cluster}")
        ran[attempt.number] = attempt.cluster
    if not ran:
        raise ConflictError("", f"job {name} is not running; `describe` says why")
    if number is not None and number not in ran:
        raise NotFoundError(
            f"job {name} has no attempt {number} on a cluster; it has {', '.join(map(str, ran))}"
        )
    return ran[number or max(ran)], run_key(state.workload.uid, number or max(ran))


async def log_lines(
    store: Store, cluster: str, request: LogRequest, is_resumed: bool
) -> AsyncGenerator[bytes, None]:
    """It raises UnavailableError where asking again will give the rest."""
    has_begun, problem = is_resumed, ""
    try:
        async with aclosing(_pages(store, cluster, request)) as pages:
            async for page in pages:
                has_begun, problem = has_begun or bool(page.chunks), page.error
                yield _lines(page.chunks)
    except UnavailableError as error:
        problem = f"its agent has the logs, and {error}"
        if _is_worth_repeating(store, request, has_begun):
            raise UnavailableError(f"{cluster}: {problem}") from None
    postmortem = await store.postmortem(cluster, request.run) if problem and not has_begun else None
    tail = postmortem.tail if postmortem else ()
    if kept := [chunk for chunk in tail if request.selects(chunk.pod, chunk.container)]:
        chunks = (replace(chunk, text=_last_lines(chunk.text, request.tail)) for chunk in kept)
        yield _lines([{"note": f"{cluster}: {problem}. This is the tail that was kept"}, *chunks])
    elif problem:
        yield _lines([{"error": f"{cluster}: {problem}"}])
    if request.reader:  # A proxy can make an answer that was cut off look whole.
        yield _lines([{"end": True}])


async def _pages(store: Store, cluster: str, request: LogRequest) -> AsyncGenerator[LogPage, None]:
    """Unless it gets to the last page, it tells the agent to close the reading."""
    rpc, timeout = AGENT_LOGS.at(cluster), _FOLLOWING_SECONDS if request.follow else _TIMEOUT_SECONDS
    # A worker has no need to know who reads.
    caller = hashlib.sha256(WORKING_FOR.get().encode(errors="replace")).hexdigest()[:16]
    request = replace(request, caller=caller, new_cursor=(cursor := secrets.token_hex(8)))
    try:
        while cursor:
            page = await store.bus.ask(rpc, request, timeout)
            request = replace(request, cursor=(cursor := page.cursor))
            if page.error == LOG_CLOSED:
                raise UnavailableError(page.error)
            yield page
            if cursor:
                await next_turn()
    finally:
        if cursor:
            store.tell(rpc, LogRequest(request.run, cursor, closes=True))


def _is_worth_repeating(store: Store, request: LogRequest, has_begun: bool) -> bool:
    """Whether the agent may be back soon. Of an attempt that has ended, a kept tail is better than a wait."""
    if (workload := store.view.workloads.live.get(uid_of(request.run))) is None:
        return False
    state = store.view.state_of(workload)
    if state.open_attempt is not None and state.open_attempt.key == request.run:
        return request.follow or has_begun or not state.is_cut_off
    endings = (past.ending for past in state.history if run_key(workload.uid, past.number) == request.run)
    return has_begun and any(each.outcome in RESULTS for each in endings)


def _lines(values: Iterable[object]) -> bytes:
    return b"".join(msgspec.json.encode(value) + b"\n" for value in values) or b"\n"


def _last_lines(text: str, count: int | None) -> str:
    return text if count is None else "".join(text.splitlines(keepends=True)[-count:] if count else ())
