"""A limit on the size of files stands for a full disk: the kernel cuts a write short likewise."""

import errno
import resource
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.running import column, rows, status, train
from tiltyard import RunFailed
from tiltyard.runs.files import JsonLines
from tiltyard.runs.folder import RunFolder


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_leaves_the_last_checkpoint_whole(run):
    keys = {"checkpoint.keep": 1, "policy.hidden": [128, 128]}
    train(run, keys)
    before = {path: path.read_bytes() for path in run.glob("checkpoints/*/*")}
    with pytest.raises(RunFailed, match=r"no room left for .*resume=True"), room_for(100_000):
        train(run, keys | {"stop.updates": 6}, resume=True)
    assert {path: path.read_bytes() for path in run.glob("checkpoints/*/*")} == before
    assert status(run)["state"] == "failed"
    assert RunFolder(run).checkpoints.newest("last", with_state=True).update == 4
    train(run, keys | {"stop.updates": 6}, resume=True)
    assert column(run, "update") == [1, 2, 3, 4, 5, 6]


def test_a_row_that_does_not_fit_leaves_no_part_of_itself(tmp_path):
    log = JsonLines(tmp_path / "log")
    log.append({"update": 1})
    with pytest.raises(OSError, match="too large"), room_for(20):
        log.append({"update": 2})
    log.append({"update": 3})
    assert list(log) == [{"update": 1}, {"update": 3}]


def test_no_checkpoint_is_ahead_of_a_row_that_the_disk_refused(run, monkeypatch):
    """The first refusal stands for a disk that the run's reserve then makes room on."""
    append, refusals = JsonLines.append, [OSError(errno.ENOSPC, "No space left on device")]

    def refusing_the_third(log, row):
        if row["update"] == 3 and "steps" in row and refusals:
            raise refusals.pop()
        append(log, row)

    monkeypatch.setattr(JsonLines, "append", refusing_the_third)
    with pytest.raises(RunFailed, match="no room left") as raised:
        train(run)
    assert (status(run)["state"], status(run)["reason"]) == ("failed", str(raised.value))
    assert (status(run)["checkpoint"], column(run, "update")) == (3, [1, 2, 3])
    assert "no room left" in (run / "report.html").read_text()


def test_a_folder_that_turns_unwritable_still_says_why_it_failed(
    run, tmp_path, monkeypatch, capsys
):
    """Permissions are staged, since they do not bind root. Files that are open stay writable."""
    opening = Path.open

    def refusing(path, mode="r", *rest, **options):
        if path.is_relative_to(run) and mode not in ("r", "rb") and len(rows(run)) >= 2:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return opening(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", refusing)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(RunFailed, match=r"Cannot write to .*: Permission denied\."):
        train(run)
    assert (status(run)["state"], status(run)["update"]) == ("failed", 2)
    assert "Permission denied" in status(run)["reason"]
    (report,) = tmp_path.glob("*.html")
    assert report.stat().st_mode & 0o077 == 0
    assert "Permission denied" in report.read_text()
    assert str(report) in capsys.readouterr().err


def test_another_disk_that_is_full_is_named(run):
    elsewhere = OSError(errno.ENOSPC, "No space left on device", f"{run}-scratch/file")
    with pytest.raises(RunFailed) as raised, RunFolder(run).naming_disk_faults():
        raise elsewhere
    assert str(raised.value).startswith(f"There is no room left for {run}-scratch/file: ")
