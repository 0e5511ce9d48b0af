"""A sweep that is killed, or stopped while Ray starts. No Ray is started here."""

import json
import shutil
import signal
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, status
from tiltyard.cli.main import app
from tiltyard.integrations.tune import runner
from tiltyard.integrations.tune.results import finish_lost_sweep
from tiltyard.integrations.tune.sweep import SweepFolder
from tiltyard.runs.folder import RunFolder
from tiltyard.training.post_mortem import record_loss


@pytest.fixture
def halfway(run):
    """The files of a sweep whose second trial is under way."""
    shutil.copytree(ROOT / "tests/fixtures/format-1/sweep", run)
    tiltyard.approve(run)
    sweep = (folder := SweepFolder(run)).read()
    folder.write(replace(sweep, ended={"trial-001": sweep.ended["trial-001"]}))
    live = status(run / "trial-002") | {"state": "running", "reason": None}
    (run / "trial-002/status.json").write_text(json.dumps(live))
    (run / "status.json").write_text(json.dumps({"state": "running", "pid": 7, "trials": []}))
    for place in (run, run / "trial-002"):
        (place / ".lock").touch()
    return run


def test_nothing_of_a_killed_sweep_goes_on_saying_that_it_runs(halfway):
    record_loss(RunFolder(halfway), "The power went.", finish_lost_sweep)
    ended, trial = status(halfway), status(halfway / "trial-002")
    for one in (ended, trial):
        assert (one["state"], one["reason"], one["lost"]) == ("failed", "The power went.", True)
    states = {one["name"]: one["state"] for one in ended["trials"]}
    assert (ended["pid"], states) == (7, {"trial-001": "finished", "trial-002": "stopped"})
    assert status(halfway / "trial-001")["state"] == "finished"
    assert "The power went." in (halfway / "report.html").read_text()


def test_a_signal_does_not_wait_for_ray_to_start(halfway, monkeypatch):
    def connected():
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("It went on starting Ray.")

    monkeypatch.setattr(runner, "connected", connected)
    result = CliRunner().invoke(app, ["sweep", "--out", str(halfway), "--resume"])
    assert result.exit_code == 128 + signal.SIGTERM
    assert (status(halfway)["state"], status(halfway)["reason"]) == (
        "stopped",
        "stopped by SIGTERM",
    )
