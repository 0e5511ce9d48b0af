"""Frozen, slow and noisy roles on one Ray, without the loop. `test_failures.py` has whole runs."""

import ctypes
import io
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.running import is_running, wait_until
from tiltyard.cluster.health import FROZEN_POLLS, FreezeDetector
from tiltyard.cluster.private_ray import connected
from tiltyard.core.errors import ActorLost
from tiltyard.loop.backend import Role


def plain_role():
    class Plain:  # A worker gets it by value, and so imports neither this file nor torch.
        def __init__(self, mark=None):
            self.mark = mark

        def hold_the_gil(self, seconds):
            return ctypes.PyDLL(None).sleep(seconds)

        def write(self, text, times):
            from tiltyard.cluster.ray_internals import worker_log_files

            for descriptor in (1, 2):
                os.write(descriptor, text * times)
            return worker_log_files()

        def close(self):
            if self.mark:
                self.mark.touch()

    return Plain


@pytest.fixture(scope="module")
def _ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with connected():
            yield


@pytest.fixture
def backend(_ray, monkeypatch):
    from tiltyard.cluster import ray_backend

    monkeypatch.setattr(ray_backend, "POLL_SECONDS", 0.05)
    with closing(ray_backend.RayBackend()) as backend:
        yield backend


def started(backend, *arguments):
    actor = backend.start(Role("learner", partial(plain_role(), *arguments), 0))
    return actor, psutil.Process(backend.get(actor.started)["pid"])


def test_a_role_that_holds_the_gil_lives_and_a_frozen_one_is_ended(backend):
    actor, process = started(backend)
    assert process.nice() == psutil.Process().nice()
    assert backend.get(actor.call("hold_the_gil", 2)) == 0
    process.suspend()
    with pytest.raises(ActorLost, match="The process of the learner froze"):
        backend.get(actor.call("hold_the_gil", 0))
    assert not is_running(process)


def test_closing_wakes_a_frozen_role_and_waits_for_no_import(backend, tmp_path, monkeypatch):
    class SlowToImport:
        def __reduce__(self):
            return time.sleep, (3600,)

    monkeypatch.setattr("tiltyard.cluster.ray_backend.CLOSE_SECONDS", 3600)
    importing = backend.start(Role("collector", SlowToImport(), 0, cancellable=True))
    _, process = started(backend, tmp_path / "closed")
    wait_until(lambda: importing.process)
    processes = [process, psutil.Process(importing.process.pid)]
    process.suspend()
    backend.close()
    assert (tmp_path / "closed").exists()
    wait_until(lambda: not any(map(is_running, processes)), seconds=30)


def test_a_sweep_ends_a_frozen_process_of_its_job(backend, monkeypatch):
    from tiltyard.cluster.health import RayMonitor
    from tiltyard.integrations.tune import tuner

    monkeypatch.setattr(tuner, "POLL_SECONDS", 0)
    (_, process), watch = started(backend), tuner.SweepMonitor(RayMonitor(print))
    process.suspend()
    wait_until(lambda: watch.should_stop(False) or not is_running(process), seconds=30)
    assert not is_running(process)


def test_what_a_role_prints_does_not_pile_up_and_goes_on_arriving(backend, monkeypatch):
    from tiltyard.cluster.worker import MAX_LOG_BYTES

    # Reading `capsys` empties it, which would lose what Ray's thread writes at that moment.
    monkeypatch.setattr(sys, "stdout", shown := io.StringIO())
    monkeypatch.setattr(sys, "stderr", shown)
    actor, _ = started(backend)
    paths = backend.get(actor.call("write", b"x" * 2**16 + b"\n", MAX_LOG_BYTES // 2**16))
    wait_until(lambda: all(Path(path).stat().st_size < 2**16 for path in paths), seconds=30)
    backend.get(actor.call("write", b"later\n", 1))
    assert [Path(path).read_bytes() for path in paths] == [b"later\n"] * 2
    wait_until(lambda: shown.getvalue().count(" later\n") == 2, seconds=30)


def test_a_process_that_works_between_its_stops_is_not_frozen():
    def stop():
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)

    detector = FreezeDetector()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as child:
        process = psutil.Process(child.pid)
        try:
            for _ in range(FROZEN_POLLS + 2):
                used = sum(process.cpu_times()[:2])
                process.resume()
                wait_until(lambda used=used: sum(process.cpu_times()[:2]) > used)
                stop()
                assert not detector.is_frozen(process)
            verdicts = [detector.is_frozen(process) for _ in range(FROZEN_POLLS)]
        finally:
            child.kill()
    assert verdicts == [False] * (FROZEN_POLLS - 1) + [True]
