import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

from tiltyard import BadInput
from tiltyard.runs.checkpoints import Checkpoint, CheckpointStore
from tiltyard.runs.disk import Requests
from tiltyard.runs.files import JsonLines
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.status import KILLED

STATE = {"by_number": {0: {"step": np.float32(3)}}, "list": [np.arange(3), None, 2**100, np.inf]}


def checkpoint(update):
    weights = {"w": np.arange(6.0).reshape(2, 3).T}
    return Checkpoint(update, 10 * update, {"seed": 1}, {}, weights, state=STATE)


def test_a_checkpoint_comes_back_whole(tmp_path):
    store = CheckpointStore(tmp_path)
    store.save("last", checkpoint(7), keep=1)
    loaded = store.newest("last", with_state=True)
    np.testing.assert_equal(vars(loaded), vars(checkpoint(7)))


def test_the_last_few_and_the_best_are_kept(tmp_path):
    store = CheckpointStore(tmp_path)
    for update in range(5):
        store.save("last", checkpoint(update), keep=2)
    assert store.choose("best").update == 4
    store.save("best", checkpoint(3), keep=1)
    store.save("best", checkpoint(1), keep=1)  # as after a resume from before the old best
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["best-00000001", "last-00000003", "last-00000004"]
    assert (store.choose("best").update, store.choose("last").update) == (1, 4)


def test_a_write_that_was_cut_short_is_never_seen(tmp_path):
    store = CheckpointStore(tmp_path)
    store.save("last", checkpoint(1), keep=1)
    unwritable = Checkpoint(2, 0, {"seed": object()}, {}, {"w": np.ones(1)})
    with pytest.raises(TypeError):
        store.save("last", unwritable, keep=1)
    assert store.newest("last").update == 1
    store.save("last", checkpoint(3), keep=1)
    assert [path.name for path in tmp_path.iterdir()] == ["last-00000003"]


@pytest.mark.parametrize("name", ["checkpoint.json", "weights.safetensors", "state.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "changed", "gone"])
def test_any_damage_is_named(tmp_path, name, damage):
    store = CheckpointStore(tmp_path)
    store.save("last", checkpoint(7), keep=1)
    path = tmp_path / "last-00000007" / name
    content = path.read_bytes()
    changed = content.replace(b": 70", b": 71") if name.endswith("json") else content[:-1] + b"\x01"
    path.unlink()
    if damage != "gone":
        path.write_bytes(content[:-20] if damage == "cut" else changed)
    with pytest.raises(BadInput, match=f"is damaged: {name}"):
        store.newest("last", with_state=True)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "last-1").mkdir()
    (tmp_path / "last-1/checkpoint.json").write_text('{"format": 99}')
    with pytest.raises(BadInput, match="Upgrade Tiltyard"):
        CheckpointStore(tmp_path).newest("last")


@pytest.mark.parametrize(("cut", "kept"), [(1, [1]), (9, [1, 2])])
def test_a_log_is_cut_back_to_whole_rows(tmp_path, cut, kept):
    log = JsonLines(tmp_path / "log")
    log.path.write_text('{"update": 1}\n{"update": 2}\n{"upda')
    log.cut_after(cut)
    log.append({"update": 3})
    assert [json.loads(line)["update"] for line in log.path.read_text().splitlines()] == [*kept, 3]


def test_requests_from_many_processes_all_arrive(tmp_path):
    requests = Requests(tmp_path / "requests")
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        list(pool.map(requests.add, [{"lr": number} for number in range(40)]))
    assert sorted(one["lr"] for one in requests.after(0)) == list(range(40))
    assert requests.after(38) == requests.after(0)[38:]


def test_a_folder_serves_one_run_at_a_time(run):
    with RunFolder(run).claim(resume=False):
        assert RunFolder(run).is_live()
        with (
            pytest.raises(BadInput, match="in use by a live run"),
            RunFolder(run).claim(resume=True),
        ):
            pass
    assert not run.exists()


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "status.json"])
def test_a_folder_of_other_files_is_left_alone(tmp_path, name, resume):
    (tmp_path / name).write_text("mine")
    with (
        pytest.raises(BadInput, match="holds other files"),
        RunFolder(tmp_path).claim(resume=resume),
    ):
        pass
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


FORK_AND_DIE = """
import os, sys
from tiltyard.runs.folder import RunFolder

with (folder := RunFolder(sys.argv[1])).claim(resume=False):
    folder.write_status({"state": "running", "update": 7})
    if os.fork() == 0:
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)
    sys.stdin.read()
"""


def test_a_status_says_running_only_while_its_driver_lives(run):
    command = [sys.executable, "-c", FORK_AND_DIE, run]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        driver.stdout.readline()
        assert RunFolder(run).read_status() == {"state": "running", "update": 7}
        driver.kill()
        driver.wait()
        found = RunFolder(run).read_status()  # while what it forked still lives
    assert found == {"state": "failed", "reason": KILLED, "lost": True, "update": 7}
