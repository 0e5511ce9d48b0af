from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.toy_rllib import register
from tiltyard.cluster.private_ray import connected


@pytest.fixture(scope="module", autouse=True)
def _registered():
    """Another test's own `ray.init` takes the registrations away with it."""
    register()


@pytest.fixture(scope="session")
def in_rllib(tmp_path_factory):
    """Maps a function that builds algorithms, which may otherwise start a default Ray."""

    def each(work, names):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("RAY_ADDRESS", raising=False)
            results = str(tmp_path_factory.mktemp("ray_results"))
            patch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", results)
            # Each connector inspects the whole stack as it is built, and a thread's is short.
            with connected(), ThreadPoolExecutor(1) as thread:
                return dict(zip(names, thread.map(work, names), strict=True))

    return each


@pytest.fixture(autouse=True)
def _no_default_ray(monkeypatch):
    """A program that a test starts fails where it would have started a Ray unasked."""
    monkeypatch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")
