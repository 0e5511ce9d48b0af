"""Runs at s3:// addresses, on moto."""

import gc
import json
import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiltyard
from tests.running import ROOT, column, rows, status, train, train_text, untimed, wait_until
from tests.s3_server import serving_s3
from tiltyard import BadInput, RunFailed
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.s3 import Heartbeat, S3Checkpoints
from tiltyard.runs.store import parse_address
from tiltyard.training.train import change_settings

ENDLESS = {"stop.updates": None, "stop.steps": None, "stop.return": None}


@pytest.fixture(scope="module")
def server():
    with serving_s3() as s3:
        yield s3


@pytest.fixture
def s3(server, monkeypatch, tmp_path):
    monkeypatch.setattr("tiltyard.runs.s3.BEAT_SECONDS", 0.2)
    monkeypatch.setattr("tiltyard.runs.s3.REST_SECONDS", 0.1)
    monkeypatch.setattr("tiltyard.runs.s3.PATIENCE_SECONDS", 0)
    monkeypatch.setattr(server, "refuses", lambda *_: False)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return server


def save(folder, update, kind="last", keep=1, size=1):
    folder.metrics.append({"update": update})
    weights = {"w": np.full(size, update, np.float32)}
    folder.checkpoints.save(kind, Checkpoint(update, 0, {}, {}, weights), keep)


def checkpoints(s3, name):
    return sorted({key.split("/")[0] for key in s3.keys(f"{name}/checkpoints")})


def newest(address, kind="last"):
    checkpoint = RunFolder(address).checkpoints.newest(kind, with_state=True)
    return checkpoint and checkpoint.update


def test_a_run_and_its_resume_equal_those_on_a_disk(s3, run, tmp_path, capsys):
    address, keys = s3.address("a b/whole"), {"checkpoint.every": 1, "checkpoint.keep": 2}
    for out in (run, address):
        train(out, keys)
        change_settings(out, ["policy.lr=0.01"])
        result = train(out, keys | {"stop.updates": 5}, resume=True, quiet=False)
    assert result.path == address
    assert capsys.readouterr().out.endswith(f"{address}/report.html\nUploaded to {address}\n")

    copy = s3.download("a b/whole", tmp_path / "copy")
    assert untimed(copy) == untimed(run)
    assert column(copy, "settings/lr")[-1] == 0.01
    assert status(copy)["state"] == "finished"
    assert "<title>whole" in (copy / "report.html").read_text()
    assert checkpoints(s3, "a b/whole") == sorted(one.name for one in run.glob("checkpoints/*"))
    assert len(list(copy.glob("tensorboard/*"))) == 1
    assert tiltyard.evaluate(result).metrics() == tiltyard.evaluate(run).metrics()

    for out, start in ((tmp_path / "one", address), (tmp_path / "other", run)):
        train(out, {"init": str(start), "stop.updates": 1})
    assert untimed(tmp_path / "one") == untimed(tmp_path / "other")
    gc.collect()
    assert not list((tmp_path / "tmp").glob("tiltyard-*"))


def test_a_reader_downloads_the_weights_and_little_else(s3):
    train(s3.address("read"))
    s3.requests.clear()
    assert tiltyard.load(s3.address("read")).act([0, 0, 0, 0]) in (0, 1)
    assert {method for method, _ in s3.requests} == {"GET", "HEAD"}
    read = {Path(key).name for _, key in s3.requests if key.startswith("read/")}
    assert read == {"config.yaml", "run.json", "checkpoint.json", "weights.safetensors"}


def test_stages_resume_and_export(s3, tmp_path):
    address, keys = s3.address("stages"), {"stop.updates": 1, "eval.episodes": 2}
    train_text(address, "srl-rlvr", keys)
    tiltyard.train(None, ["stages.rlvr.stop.updates=2"], out=address, resume=True, local=True)
    copy = s3.download("stages", tmp_path / "copy")
    assert [(one["name"], one["update"]) for one in status(copy)["stages"]] == [
        ("srl", 1),
        ("rlvr", 2),
    ]
    assert RunFolder(copy / "rlvr").read_config()["init"] == f"{address}/srl"
    assert RunFolder.existing(address).read_samples().updates == [1, 2]

    assert tiltyard.export_model(address, s3.address("model"), merge=True) == s3.address("model")
    local = tiltyard.export_model(copy, tmp_path / "model", merge=True)
    assert sorted(s3.keys("model")) == sorted(path.name for path in local.iterdir())
    assert s3.read("model/model.safetensors") == (local / "model.safetensors").read_bytes()
    with pytest.raises(BadInput, match="holds something already"):
        tiltyard.export_model(address, s3.address("model"), merge=True)


def test_requests_sent_at_once_all_arrive_and_only_once(s3):
    address = s3.address("requests")
    with (folder := RunFolder(address)).claim(resume=False):
        folder.write_config({}, {})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda lr: RunFolder(address).requests.add({"lr": lr}), range(8)))
        wait_until(lambda: len(folder.requests.after(0)) == 8)
    seen = folder.requests.after(0)
    assert sorted(one["lr"] for one in seen) == list(range(8))
    RunFolder(address).requests.add({"lr": 8})
    with (folder := RunFolder(address)).claim(resume=True):
        assert folder.requests.after(0) == [*seen, {"lr": 8}]


def test_a_status_says_running_only_while_the_heart_beats(s3, monkeypatch):
    with (folder := RunFolder(address := s3.address("dead"))).claim(resume=False):
        folder.write_config({}, {})
        folder.write_status({"state": "running"})
        wait_until(lambda: "status.json" in s3.keys("dead"))
        assert RunFolder(address).read_status() == {"state": "running"}
        monkeypatch.setattr(Heartbeat, "end", lambda *_, **__: None)  # as on kill -9
    monkeypatch.setattr("tiltyard.runs.s3.SILENCE_SECONDS", 0.3)
    found = RunFolder(address).read_status()
    assert (found["state"], found["lost"]) == ("failed", True)


def test_an_address_serves_one_run_at_a_time(s3):
    address = s3.address("held")
    with RunFolder(address).claim(resume=False), pytest.raises(BadInput, match="in use by a live"):
        train(address, resume=True)
    assert not RunFolder(address).is_live()
    assert s3.keys("held") == []


def test_a_killed_run_of_format_1_resumes_once_it_has_been_silent(s3, monkeypatch, tmp_path):
    monkeypatch.setattr("tiltyard.runs.s3.SILENCE_SECONDS", 0.3)
    for folder in (ROOT / "tests/fixtures/format-1" / name for name in ("ppo", "s3")):
        for path in filter(Path.is_file, folder.rglob("*")):
            s3.write(f"killed/{path.relative_to(folder)}", path.read_bytes())
    s3.write("killed/checkpoints/last-00000009/weights.safetensors", b"half")
    tiltyard.train(None, ["stop.updates=4"], out=s3.address("killed"), resume=True, local=True)
    copy = s3.download("killed", tmp_path / "copy")
    assert column(copy, "update") == [1, 2, 3, 4]
    assert rows(copy)[-1]["settings/lr"] == 0.125
    assert [name for name in checkpoints(s3, "killed") if "last" in name] == ["last-00000004"]


def test_a_driver_that_was_taken_over_ends_and_uploads_no_more(s3):
    theirs = (ROOT / "tests/fixtures/format-1/s3/.heartbeat").read_bytes()
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train, s3.address("lost"), ENDLESS | {"stop.seconds": 120})
        wait_until(lambda: checkpoints(s3, "lost") and "status.json" in s3.keys("lost"))
        while not training.done():  # again, in case a beat was under way
            s3.write("lost/.heartbeat", theirs)
            time.sleep(0.1)
    with pytest.raises(RunFailed, match=r"Another run has taken over.*copy of the run is in"):
        training.result()
    assert json.loads(s3.read("lost/status.json"))["state"] in ("starting", "running")


@pytest.mark.parametrize("file", ["state.safetensors", "metrics.jsonl", "checkpoint.json"])
def test_a_failed_upload_leaves_the_last_checkpoint_whole_and_is_made_up_for(s3, file):
    address, told = s3.address(file), []
    with (folder := RunFolder(address)).claim(resume=False):
        save(folder, 1)
        wait_until(lambda: newest(address) == 1)
        s3.refuses = lambda method, key: method in ("PUT", "POST") and key.endswith(f"/{file}")
        save(folder, 2)
        wait_until(lambda: told.extend(folder.storage.warnings()) or told)
        assert newest(address) == 1
        s3.refuses = lambda *_: False
        wait_until(lambda: told.extend(folder.storage.warnings()) or len(told) == 2)
        assert (newest(address), checkpoints(s3, file)) == (2, ["last-00000002"])
    assert re.match("An upload failed.*ACCESS_DENIED", told[0])
    assert told[1].startswith("Uploads work again")


def test_a_last_upload_that_fails_says_where_the_run_is(s3):
    address = s3.address("refused")
    train(address)
    s3.refuses = lambda method, key: "last-00000006" in key
    with (
        pytest.warns(UserWarning, match="will be tried again for"),
        pytest.raises(RunFailed, match="The last upload was not made") as raised,
    ):
        train(address, {"stop.updates": 6}, resume=True)
    copy = re.search(r"copy of the run is in (.*)\.$", str(raised.value))[1]
    del raised
    gc.collect()
    assert (newest(address), newest(copy)) == (4, 6)
    assert train(copy, {"stop.updates": 7}, resume=True).updates == 7


def test_the_run_goes_on_while_an_upload_hangs_and_then_skips_to_the_newest(s3):
    address, hanging, released = s3.address("slow"), threading.Event(), threading.Event()
    laptop = RunFolder(address)  # pyarrow makes no new client while a request is under way
    s3.refuses = lambda _, key: "last-00000001/w" in key and (hanging.set() or not released.wait())
    with (folder := RunFolder(address)).claim(resume=False):
        try:
            save(folder, 1)
            hanging.wait(60)
            save(folder, 2)
            save(folder, 3, size=3_000_000)  # several parts
            laptop.requests.add({"lr": 1})
            wait_until(lambda: folder.requests.after(0))
        finally:
            released.set()
    assert (newest(address), checkpoints(s3, "slow")) == (3, ["last-00000003"])
    assert not [key for _, key in s3.requests if key.startswith("slow/checkpoints/last-00000002")]


def test_a_best_checkpoint_gives_way_to_an_earlier_one(s3):
    for update in (5, 2):
        with (folder := RunFolder(s3.address("best"))).claim(resume=update == 2):
            folder.write_config({}, {})
            save(folder, update, "best")
    assert checkpoints(s3, "best") == ["best-00000002"]


def test_a_best_that_is_saved_again_stays_whole_if_the_upload_fails(s3):
    address = s3.address("again")
    with (folder := RunFolder(address)).claim(resume=False):
        save(folder, 2, "best")
        wait_until(lambda: newest(address, "best") == 2)
        s3.refuses = lambda method, key: method in ("PUT", "POST") and "-00000002/state" in key
        save(folder, 2, "best", size=2)
        wait_until(folder.storage.warnings)
        assert newest(address, "best") == 2
        s3.refuses = lambda *_: False
    assert checkpoints(s3, "again") == ["best-00000002"]
    assert RunFolder(address).checkpoints.newest("best").weights["w"].size == 2


def test_a_run_is_live_while_its_resume_downloads(s3, monkeypatch):
    monkeypatch.setattr("tiltyard.runs.s3.SILENCE_SECONDS", 3)
    address, seen = s3.address("downloading"), []
    monkeypatch.setattr(S3Checkpoints, "hold", lambda _: seen.append(RunFolder(address).is_live()))
    with RunFolder(address).claim(resume=False):
        assert seen == [True]


def test_what_cannot_be_used_is_refused_by_its_address(s3):
    s3.write("theirs/notes.txt", b"mine")
    train(s3.address("done"), {"stop.updates": 1})
    s3.write("done/checkpoints/best-00000001/weights.safetensors", b"torn")
    for attempt, message in [
        (lambda: train(s3.address("theirs")), "/theirs holds other files"),
        (lambda: train(s3.address("done")), "/done already holds a run"),
        (lambda: train(s3.address("none"), resume=True), "no run to resume in s3://"),
        (lambda: train(s3.address("none"), {"policy.lrr": 1}), "Unknown key"),
        (lambda: train("s3://no-such-bucket/run"), "bucket does not exist"),
        (lambda: train("gs://bucket/run"), "gs:// is not supported"),
        (lambda: train("s3://key:secret@bucket/run"), "^((?!secret).)*no credentials"),
        (lambda: tiltyard.load(s3.address("none")), "/none is not a run folder"),
        (lambda: tiltyard.load(s3.address("done")), "checkpoint s3://.* is damaged: weights"),
    ]:
        with pytest.raises(BadInput, match=message):
            attempt()
    assert (s3.keys("theirs"), s3.keys("none")) == (["notes.txt"], [])
    s3.refuses = lambda *_: True
    with pytest.raises(BadInput, match=r"Cannot write to s3://.*ACCESS_DENIED"):
        train(s3.address("none"))


def test_an_address_may_have_options_or_have_been_through_a_path(s3):
    endpoint = s3.client.meta.endpoint_url.removeprefix("http://")
    options = f"?scheme=http&endpoint_override={endpoint}"
    stage = RunFolder(s3.address(f"options/{options}")).stage("one")
    assert stage.location == s3.address(f"options/one{options}")
    assert stage.has_begun() is False
    assert RunFolder(Path(s3.address("sweep")) / "trial").location == s3.address("sweep/trial")


@given(st.text("ab./?:@ \n", max_size=12))
def test_any_address_is_read_or_refused(text):
    try:
        path, options = parse_address(f"s3://{text}")
    except BadInput:
        return
    assert not {"", ".", ".."} & set(path.split("/"))
    assert parse_address(f"s3://{path}{options}") == (path, options)


def test_overwrite_replaces_a_run_only_for_a_recipe_that_trains(s3):
    def stored():
        return {
            key: s3.read(f"overwritten/{key}")
            for key in s3.keys("overwritten")
            if key != ".heartbeat"
        }

    train(address := s3.address("overwritten"), {"stop.updates": 2})
    s3.write("overwritten/notes.txt", b"mine")
    before = stored()
    for keys, cause in [({"policy.lrr": 1}, "Unknown key"), ({"init": address}, "needs the run")]:
        with pytest.raises(BadInput, match=cause):
            train(address, keys, overwrite=True)
    assert stored() == before

    train(address, {"stop.updates": 1}, overwrite=True)
    assert checkpoints(s3, "overwritten") == ["best-00000001", "last-00000000", "last-00000001"]
    after = stored()
    assert (after["notes.txt"], after["metrics.jsonl"].count(b"\n")) == (b"mine", 1)
    assert not any(key.startswith(".") for key in after)
