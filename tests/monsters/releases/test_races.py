"""Several processes steer one release at once, on a disk and on S3."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from benchmarks.players import empty_release
from tests.running import ROOT
from tests.s3_server import serving_s3
from tests.toy_telemetry import players, write
from tiltyard.monsters.releases.registry import ModelRegistry
from tiltyard.monsters.releases.release import Release

# It runs a command for each line, and waits for the others just before its first write of each.
WORKER = """
import json, sys
from typer.testing import CliRunner
from tiltyard.cli.main import app
from tiltyard.runs.store import LocalStore, S3Store

given, said = sys.stdin, sys.stdout

def after_the_others(self, name, *rest):
    if name.startswith("history") and pauses:
        print(pauses.pop(), file=said, flush=True)
        given.readline()
    return replace_if[type(self)](self, name, *rest)

replace_if = {kind: kind.replace_if for kind in (LocalStore, S3Store)}
LocalStore.replace_if = S3Store.replace_if = after_the_others
for line in given:
    pauses = ["ready"]
    result = CliRunner().invoke(app, json.loads(line), catch_exceptions=False)
    print(json.dumps([result.exit_code, result.output]), file=said, flush=True)
"""


@pytest.fixture(scope="module")
def s3():
    with serving_s3() as server:
        yield server


@pytest.fixture(scope="module")
def race(s3):
    """Return a function that runs two commands, both of which read before either writes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ExitStack() as stack:
        command = [sys.executable, "-c", WORKER]
        workers = [stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)) for _ in "ab"]
        for worker in workers:
            stack.callback(worker.kill)

        def run(place, *commands, in_turn=False):
            for worker, words in zip(workers, commands, strict=True):
                words = ["release", *map(str, words), "--registry", place]
                print(json.dumps(words), file=worker.stdin)
            assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
            answers = []
            for group in [[one] for one in workers] if in_turn else [workers]:
                for worker in group:
                    print(file=worker.stdin)
                answers += [json.loads(worker.stdout.readline()) for worker in group]
            return [code for code, _ in answers]

        yield run


@pytest.fixture(params=["folder", "s3"])
def place(request, s3, tmp_path):
    empty_release(tmp_path)
    if request.param == "folder":
        return str(tmp_path / "registry")
    for file in filter(lambda one: one.is_file(), (tmp_path / "registry").rglob("*")):
        s3.write(f"{tmp_path.name}/{file.relative_to(tmp_path / 'registry')}", file.read_bytes())
    return s3.address(tmp_path.name)


def test_no_change_is_lost_and_none_is_made_twice(race, place, tmp_path):
    registry = ModelRegistry(place)
    release, start = Release(registry, "boss"), ["start", "boss@b", "wins=1", "level=1"]
    start += ["fallbacks=1"]

    def step(**of_candidate):
        state = release.state()
        lines = players(state, "stable", 40) + players(state, "candidate", 40, **of_candidate)
        return ["step", "boss", "--telemetry", write(tmp_path / str(len(of_candidate)), lines)]

    def percents():
        state = release.state()
        assert release.is_published(state)
        return [one["percent"] for one in state["history"]]

    assert race(place, ["rollback", "boss"], ["rollback", "boss"]) == [0, 0]
    assert sorted(race(place, start, start)) == [0, 2]
    assert race(place, step(), step()) == [0, 0]
    assert percents() == [10, 0, 10, 25]
    assert race(place, step(), step(latency_ms=50), in_turn=True) == [0, 3]
    assert percents()[4:] == [50, 0]
    race(place, start, start)
    assert race(place, step(latency_ms=50), step(), in_turn=True) == [3, 3]
    race(place, start, start)
    assert race(place, ["rollback", "boss"], step())[0] == 0
    assert percents()[6:] in ([10, 0, 10, 0], [10, 0, 10, 25, 0])


def test_a_rollback_that_was_cut_off_is_told_of_and_finished(s3, tmp_path):
    empty_release(tmp_path)
    for file in ("history/boss.json", "releases/boss/release.json"):
        s3.write(f"cut/{file}", (tmp_path / "registry" / file).read_bytes())
    release = Release(ModelRegistry(s3.address("cut")), "boss")
    s3.refuses = lambda method, key: method == "PUT" and key.endswith("release.json")
    with pytest.raises(OSError, match="Access Denied"):
        release.roll_back()
    s3.refuses = lambda method, key: False
    assert not release.is_published(release.state())
    release.step([])
    assert json.loads(s3.read("cut/releases/boss/release.json"))["percent"] == 0


def test_a_write_between_s3s_check_and_its_put_is_not_overwritten(s3):
    store, once = ModelRegistry(s3.address("between")).store, threading.Lock()
    assert store.replace_if("file", None, b"first")
    assert not store.replace_if("file", None, b"again")

    def intervene(method, _):
        if method == "PUT" and once.acquire(blocking=False):
            s3.write("between/file", b"theirs")

    s3.refuses = intervene
    assert not store.replace_if("file", b"first", b"ours")
    assert s3.read("between/file") == b"theirs"
