import gc
import os
from pathlib import Path

import pytest

# With Python's own thresholds, a simulation spends a quarter of its time looking for garbage.
gc.set_threshold(100_000, 20, 20)
pytest.register_assert_rewrite("tests.support")

from tests.support import scheduling  # noqa: E402
from tests.support.fleet import Fleet, kill_pods  # noqa: E402
from tests.support.job_ledger import JobLedger  # noqa: E402
from tests.support.nats import start_nats  # noqa: E402
from tests.support.up import Up  # noqa: E402

collect_ignore = ["cluster"]  # `make test-cluster` names it.


@pytest.fixture(autouse=True)
def no_server_in_fast_tests(request):
    """`make test-fast` must work on a machine that has nothing but Python."""
    if request.path.relative_to(Path(__file__).parent).parts[0] in ("unit", "simulation"):
        assert not {"nats", "up"} & set(request.fixturenames), "it needs a server: move it to integration"


@pytest.fixture
def nats(tmp_path):
    server = start_nats(tmp_path)
    yield server
    server.close()


@pytest.fixture
def fleet(tmp_path, nats):
    """Intake, quota and dispatch. Add agents, and then await `ready`."""
    services = Fleet(tmp_path, nats)
    yield services
    services.close()


@pytest.fixture
def up(tmp_path):
    launcher = Up(tmp_path)
    yield launcher
    if launcher.process and launcher.process.alive:
        launcher.kill_everything()
    kill_pods(launcher.data)
    (launcher.data / "nats" / "reserve").unlink(missing_ok=True)


@pytest.fixture
def ledger(tmp_path):
    return JobLedger(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    groups = scheduling.groups_of(items)
    for name, members in groups.items():
        for item in members:
            item.add_marker(pytest.mark.xdist_group(name))
    if "PYTEST_XDIST_WORKER" in os.environ:
        items[:] = [item for members in scheduling.in_order(groups) for item in members]


def pytest_collection_finish():
    gc.freeze()
