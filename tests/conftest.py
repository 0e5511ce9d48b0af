import gc
import os
import sys
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

from tests.browsers import chromium
from tests.fork_servers.sitecustomize import PYTEST_FOLDER, PYTEST_PID, SHARED_WORKERS
from tests.forks import PLAIN_PYTHONPATH, PYTHONPATH, ForkedCommand, fresh_command
from tests.running import COMMAND, ROOT, rows, wait_until
from tiltyard.monsters.rules.signing import make_keys

gc.set_threshold(10_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning the great many objects that imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _apart_from_the_machine(monkeypatch):
    """No test joins a cluster of the developer's, or sees folders that another test imported."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True, scope="session")
def _own_key_and_approvals(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(home := tmp_path_factory.mktemp("config")))
        for name in ("TILTYARD_APPROVED", "TILTYARD_REGISTRY", "TILTYARD_TOKEN"):
            patch.delenv(name, raising=False)
        make_keys(home / "tiltyard/signing")
        yield


@pytest.fixture(autouse=True, scope="session")
def _forked_ray_workers():
    """Let the workers of every Ray share their imports, as fork_servers/ explains."""
    # The folder's path is short, since a socket's path may have only 107 bytes.
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory(dir="/tmp") as folder:
        patch.setenv("PYTHONPATH", PYTHONPATH)
        patch.setenv(PYTEST_PID, str(os.getpid()))
        patch.setenv(PYTEST_FOLDER, folder)
        yield


@pytest.fixture
def shared_workers(monkeypatch):
    """Fork the workers of a command's Ray from pytest's server. They are not its descendants."""
    monkeypatch.setenv(SHARED_WORKERS, "1")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def launch(run):
    """Return a function that starts `tiltyard train` in a new session, and waits for rows."""
    started = []

    def start(*arguments, until_rows, fresh=False):
        arguments = "train", *arguments, "--out", run
        if fresh:  # Every process then starts from nothing, as a user's does.
            variables = os.environ | {"PYTHONPATH": PLAIN_PYTHONPATH}
            process = fresh_command(COMMAND, arguments, ROOT, variables)
        else:
            process = ForkedCommand(COMMAND, arguments, ROOT, merge_stderr=True)
        started.append(process)
        wait_until(lambda: process.poll() is not None or len(rows(run)) >= until_rows)
        assert process.poll() is None, process.communicate()[0]
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
