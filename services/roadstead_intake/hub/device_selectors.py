"""Evaluates the CEL selectors of dynamic resource allocation, as far as that is cheap and certain."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from roadstead.api.parsing.documents import Manifest
from roadstead.api.parsing.quantity import parse_thousandths

_LONGEST = 1000
# A comprehension can take very long, and the others can spell an attribute's name without showing it.
_NOT_EVALUATED = re.compile(r"\.\s*(all|exists|exists_one|map|filter)\s*\(|[+\\]")


def may_select(expression: str, device: Manifest) -> bool:
    """True if it cannot be told. `device` has `driver`, and `attributes` and `capacity` by domain."""
    try:
        return (program := _compiled(expression)) is None or bool(program(device))
    except Exception:  # Kubernetes' CEL has functions that this one lacks.
        return True


@cache
def _cel() -> Any:
    import celpy

    return celpy


@lru_cache(maxsize=256)
def _compiled(expression: str) -> Callable[[Manifest], object] | None:
    if len(expression) > _LONGEST or _NOT_EVALUATED.search(expression):
        return None
    cel = _cel()
    number, truth = cel.celtypes.IntType, cel.celtypes.BoolType
    functions = {
        "quantity": lambda text: number(parse_thousandths(str(text), "")),
        "compareTo": lambda ours, theirs: number((ours > theirs) - (ours < theirs)),
        "isGreaterThan": lambda ours, theirs: truth(ours > theirs),
        "isLessThan": lambda ours, theirs: truth(ours < theirs),
    }
    environment = cel.Environment()
    program = environment.program(environment.compile(expression), functions=functions)
    return lambda device: program.evaluate({"device": cel.json_to_cel(device)})
