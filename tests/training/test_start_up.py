import os
import signal
import sys

import pytest

from tests.running import status, train, wait_until
from tests.toy_envs import Counting
from tiltyard import BadInput
from tiltyard.core import start_up
from tiltyard.core.errors import Stopped
from tiltyard.runs.folder import RunFolder
from tiltyard.training import console
from tiltyard.training.train import change_settings


def opening_with(work):
    """Returns keys for an environment that calls `work` as the run first opens it."""
    left = [work]

    def make():
        while left:
            left.pop()()
        return Counting()

    return {"env.id": make}


def files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_slow_planning_has_a_status_and_shows_its_progress(run, capsys, monkeypatch):
    monkeypatch.setattr(start_up, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(console, "_QUIET_START_SECONDS", 0)
    monkeypatch.setattr(console, "PLAIN_SECONDS", 0)
    seen = []

    def work():
        list(start_up.track_rows(range(3), "Reading", 3))
        seen.append(RunFolder(run).read_status())
        wait_until(lambda: "| Reading: 2 of 3 rows\n" in capsys.readouterr().out, seconds=30)
        with pytest.raises(BadInput, match="is still starting"):
            change_settings(run, ["policy.lr=0.1"])

    train(run, opening_with(work), quiet=False)
    assert (seen[0]["state"], seen[0]["reason"]) == ("starting", "Reading: 2 of 3 rows")
    assert seen[0]["pid"] == os.getpid()
    assert status(run)["state"] == "finished"


def test_the_status_says_what_starts_until_the_run_trains(run, monkeypatch):
    write, seen = RunFolder.write_status, {}

    def noting(folder, status, *page):
        seen.setdefault(status["state"], set()).add(status["reason"])
        write(folder, status, *page)

    monkeypatch.setattr(RunFolder, "write_status", noting)
    train(run)
    assert (seen["starting"], seen["running"]) == ({"Starting the roles"}, {None})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("becomes", [None, ImportError])
def test_a_signal_cuts_planning_short_and_leaves_no_run(run, number, becomes):
    def work():
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            if becomes:  # as in a compiled module that is being imported
                raise becomes from None
            raise
        sys.exit("It went on.")

    with pytest.raises(Stopped, match=number.name):
        train(run, opening_with(work))
    assert not run.exists()


def test_a_refused_resume_leaves_every_byte_as_it_was(run):
    train(run)
    before = files(run)
    with pytest.raises(BadInput, match="cannot change seed"):
        train(run, {"seed": 5}, resume=True)
    assert files(run) == before


def test_a_start_that_was_killed_is_no_obstacle(run):
    run.mkdir()
    (run / ".lock").touch()
    (run / "status.json").write_text('{"state": "starting"}')
    assert RunFolder(run).read_status()["state"] == "failed"
    assert train(run).updates == 4
