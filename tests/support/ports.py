"""Ports that stay free until a test's server binds them, and while it is restarted."""

import random
import socket

# Below those that the kernel hands out by itself.
_RANGE = range(10_000, 32_000)
_START = random.SystemRandom().randrange(len(_RANGE))
_candidates = iter([*_RANGE[_START:], *_RANGE[:_START]])
_claims = {}


def free_port():
    """Other test processes keep off it, since its block's name in the abstract socket namespace is taken."""
    for port in _candidates:
        try:
            if (block := port // 100) not in _claims:
                _claims[block] = socket.create_server(f"\0roadstead-ports-{block}", family=socket.AF_UNIX)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("no port is free")
