"""A limit on the size of files stands for a full disk: the kernel cuts a write short likewise."""

import resource
from contextlib import contextmanager

import pytest

from tests.running import column, status, train
from tiltyard import RunFailed
from tiltyard.core.runs.files import JsonLines
from tiltyard.core.runs.folder import RunFolder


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
    with pytest.raises(RunFailed, match=r"no room left for .*--resume"), room_for(100_000):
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
