"""The image's entry point, on a temporary /opt/ml."""

import json
import shutil
import signal
import socket
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import tiltyard
from tests import containers
from tests.containers import as_the_sdk_writes, finish, start, training_tree
from tests.running import (
    SMALL,
    column,
    is_running,
    rows,
    status,
    told,
    train,
    train_text,
    untimed,
    wait_until,
)
from tests.toy_text import TINY
from tests.watching import strays, watched_variables
from tiltyard import BadInput
from tiltyard.core.errors import RunFailed
from tiltyard.integrations.aws import training_job
from tiltyard.integrations.aws.container import TrainingContainer

QUICK = SMALL | {"recipe": "ppo", "local": True, "stop.updates": 4}
# Says which Ray node it is on.
WITNESS = """
import os, gymnasium, ray

def make():
    if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        node = ray.get_runtime_context().get_node_id()
        open(os.path.join(os.environ["NODES"], node), "w").close()
    return gymnasium.make("CartPole-v1")
"""


def job(command, root, code=0):
    return command("job", "train", "--root", root, code=code)


@pytest.mark.usefixtures("shared_workers")
def test_sigterm_saves_and_the_next_host_resumes(tmp_path, command):
    keys = SMALL | {"recipe": "ppo", "collect.actors": 1, "stop.steps": None, "stop.seconds": 600}
    root = training_tree(tmp_path / "first", as_the_sdk_writes(keys))
    process = start(root, "train")
    try:
        wait_until(lambda: process.poll() is not None or len(rows(root / "checkpoints/run")) > 3)
        process.send_signal(signal.SIGTERM)
    finally:
        code, log = finish(process)
    assert code == 128 + signal.SIGTERM, log
    assert "on Ray" in log
    assert not (root / "output/failure").exists()
    saved = status(root / "model")["checkpoint"]
    assert saved == len(rows(root / "model")) > 3

    keys |= {"local": True, "stop.updates": saved + 2}
    later = training_tree(tmp_path / "second", as_the_sdk_writes(keys))
    shutil.copytree(root / "checkpoints", later / "checkpoints", dirs_exist_ok=True)
    job(command, later)
    assert f"Resumed from update {saved}" in told(later / "model", "resume")[0]
    assert column(later / "model", "update") == list(range(1, saved + 3))
    assert len(list((later / "model/checkpoints").glob("last-*"))) == 1
    assert tiltyard.load(later / "model").act([0, 0, 0, 0]) in (0, 1)


def test_two_hosts_form_one_cluster_and_stop_together(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/witness.py").write_text(WITNESS)
    (nodes := tmp_path / "nodes").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    variables = watched_variables(tmp_path, forked=True)
    variables |= {"RAY_GCS_SERVER_PORT": port, "NODES": nodes}
    keys = SMALL | {"recipe": "ppo", "env.id": "witness:make", "policy.compiled": False}
    given = as_the_sdk_writes(keys), {"project": tmp_path / "code"}
    names = "localhost", "algo-2"
    roots = [training_tree(tmp_path / name, *given, name, names) for name in names]
    other, head = (start(root, "train", variables=variables) for root in reversed(roots))
    try:
        wait_until(lambda: head.poll() is not None or rows(roots[0] / "checkpoints/run"))
        assert head.poll() is other.poll() is None
        started = [one for top in (head, other) for one in psutil.Process(top.pid).children(True)]
        sockets = []
        for one in started:
            with suppress(psutil.Error):
                sockets += one.net_connections()
    finally:
        for process in (other, head):
            process.send_signal(signal.SIGTERM)
        (code, log), (other_code, other_log) = finish(head), finish(other)
        print(log, other_log)
    assert (code, other_code) == (128 + signal.SIGTERM, 0)
    assert len(list(nodes.iterdir())) == 2
    assert not told(roots[0] / "model", "recovery")
    assert status(roots[0] / "model")["checkpoint"] == len(rows(roots[0] / "model"))
    assert not [*(roots[1] / "model").iterdir(), *(roots[1] / "checkpoints").iterdir()]
    assert sockets
    assert not strays(tmp_path, sockets)
    wait_until(lambda: not any(map(is_running, started)), 30)


def test_a_head_whose_name_resolves_late_is_waited_for(monkeypatch):
    answers = [socket.gaierror(), socket.gaierror(), "10.0.0.1"]

    def resolve(name):
        if isinstance(answer := answers.pop(0), OSError):
            raise answer
        return answer

    monkeypatch.setattr(socket, "gethostbyname", resolve)
    monkeypatch.setattr(training_job, "_POLL_SECONDS", 0)
    assert training_job._address_of("algo-1") == "10.0.0.1"
    monkeypatch.setattr(training_job, "JOIN_SECONDS", 0)
    with pytest.raises(RunFailed, match="The name algo-1 was not found"):
        training_job._address_of("algo-1")


@pytest.mark.parametrize(
    ("lost", "resumed"),
    [
        ("checkpoints/last-00000004/state.safetensors", "Resumed from update 2"),
        ("checkpoints/best-*/weights.safetensors", "Resumed from update 4"),
        ("checkpoints/last-*/checkpoint.json", None),
        ("config.yaml", None),
    ],
)
def test_files_that_never_reached_s3_cost_only_their_own_work(tmp_path, command, lost, resumed):
    keys = {"checkpoint.every": 2, "stop.updates": 6}
    root = training_tree(tmp_path, as_the_sdk_writes(QUICK | keys))
    train(run := root / "checkpoints/run", keys | {"stop.updates": 4})
    assert [path.unlink() for path in list(run.glob(lost))]
    (run / "status.json.sagemaker-uploading").symlink_to("gone by now")
    job(command, root)
    assert [one.partition(",")[0] for one in told(root / "model", "resume")] == [resumed] * bool(
        resumed
    )
    assert column(root / "model", "update") == [1, 2, 3, 4, 5, 6]


def test_channels_become_data_and_init(tmp_path, command):
    problems = [{"prompt": f"{n}+1", "completion": str(n + 1)} for n in range(12)]
    (data := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, problems)))
    keys = {key: one for key, one in TINY.items() if key != "task.data"}
    keys = as_the_sdk_writes(keys | {"recipe": "sft", "local": True, "stop.updates": 1})
    keys |= {"sagemaker_program": '"x.py"', "_tuning_objective_metric": "reward"}
    job(command, first := training_tree(tmp_path / "first", keys, {"training": data}))
    model = containers.archive(first / "model", tmp_path / "model.tar.gz")
    channels = {"data": data, "validation": data, "init": model}
    job(command, root := training_tree(tmp_path / "second", keys | {"policy.lr": "0"}, channels))
    config = (root / "model/config.yaml").read_text()
    assert f"  data: {root}/input/data/data/sums.jsonl" in config
    assert f"eval_data: {root}/input/data/validation/sums.jsonl" in config
    (begun,), (ended,) = (one.glob("model/checkpoints/best-*/weights*") for one in (first, root))
    assert begun.read_bytes() == ended.read_bytes()


def test_stages_on_hosts_of_their_own_train_as_on_one_even_if_interrupted(tmp_path, run, command):
    train_text(run, "srl-rlvr", {"stop.updates": 2})
    keys = TINY | {"recipe": "srl-rlvr", "local": True, "stop.updates": 2}
    first = training_tree(tmp_path / "first", as_the_sdk_writes(keys | {"stage": "srl"}))
    job(command, first)
    assert not (first / "model/rlvr").exists()
    channels = {"init": containers.archive(first / "model", tmp_path / "model.tar.gz")}
    cut_short = as_the_sdk_writes(keys | {"stage": "rlvr", "stop.updates": 1})
    job(command, root := training_tree(tmp_path / "second", cut_short, channels))
    assert rows(root / "model/rlvr")[0]["train/loss"] == rows(run / "rlvr")[0]["train/loss"]

    given = root / "input/config/hyperparameters.json"
    given.write_text(json.dumps(cut_short | {"stop.updates": "2"}))
    job(command, root)
    assert "Resumed from update 1" in told(root / "model/rlvr", "resume")[0]
    assert untimed(root / "model/srl") == untimed(run / "srl")
    assert status(root / "model")["state"] == "finished"

    # Once the first stage has other weights, the second may not keep what it made of the old.
    other = as_the_sdk_writes(keys | {"stage": "srl", "seed": 0, "policy.lr": 0.1})
    job(command, again := training_tree(tmp_path / "again", other))
    containers.archive(again / "model", root / "input/data/init/model.tar.gz")
    shutil.rmtree(root / "model")
    assert "this one starts again" in job(command, root).stdout
    assert not told(root / "model/rlvr", "resume")
    assert len(list(root.glob("model/srl/checkpoints/best-*"))) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"policy.lrr": 1}, "Unknown key policy.lrr. Did you mean policy.lr?"),
        ({"recipe": "cartpol"}, "Did you mean cartpole?"),
        ({"recipe": None}, "recipe=None"),
        ({"stage": "srl"}, "ppo has no stages"),
        ({"recipe": "reasoning", "stage": "srl"}, "srl follows sft, which has not finished"),
    ],
)
def test_bad_input_lands_in_the_failure_file(tmp_path, command, keys, cause):
    given = {} if keys.get("recipe") == "reasoning" else QUICK
    job(command, root := training_tree(tmp_path, as_the_sdk_writes(given | keys)), code=2)
    assert cause in (root / "output/failure").read_text()
    assert not list((root / "model").iterdir())


def test_a_download_that_failed_is_not_marked_as_bad_input(tmp_path):
    refusal = BadInput("The model cannot be loaded.")
    refusal.__context__ = ConnectionResetError()
    with pytest.raises(BadInput), TrainingContainer(tmp_path).reporting_failure():
        raise refusal
    assert (tmp_path / "output/failure").read_text() == "The model cannot be loaded."


def test_a_long_failure_keeps_its_cause_within_what_is_shown(tmp_path, command, monkeypatch):
    (code := tmp_path / "loud.py").write_text(
        "def make(): raise ValueError('x' * 5000 + ' at last')"
    )
    keys = as_the_sdk_writes(QUICK | {"env.id": "loud:make"})
    job(command, root := training_tree(tmp_path, keys, {"project": code}), code=1)
    monkeypatch.delitem(sys.modules, "loud")
    failure = (root / "output/failure").read_text()
    assert len(failure) <= 1024
    assert failure.startswith("The environment raised an exception")
    assert failure.endswith(" at last")


def test_an_archive_cannot_write_outside_its_folder(tmp_path, command):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped"))
    root = training_tree(tmp_path, as_the_sdk_writes(QUICK), {"init": tmp_path / "model.tar.gz"})
    assert "cannot be unpacked" in job(command, root, code=2).stderr
    assert not list(tmp_path.rglob("escaped"))


def test_a_gpu_that_torch_cannot_use_fails_the_job(tmp_path, command, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    job(command, root := training_tree(tmp_path, as_the_sdk_writes(QUICK)), code=1)
    assert "cannot use this host's GPU" in (root / "output/failure").read_text()


def processing_tree(folder, run):
    (root := folder / "opt/ml/processing/model").mkdir(parents=True)
    containers.archive(run, root / "model.tar.gz")
    model = {"InputName": "model", "S3Input": {"LocalPath": "/opt/ml/processing/model"}}
    outputs = [{"S3Output": {"LocalPath": "/opt/ml/processing/out"}}]
    config = {"ProcessingInputs": [model], "ProcessingOutputConfig": {"Outputs": outputs}}
    (folder / "opt/ml/config").mkdir()
    (folder / "opt/ml/config/processingjobconfig.json").write_text(json.dumps(config))
    return folder / "opt/ml"


def test_the_verdict_names_each_miss_and_an_unfinished_run_gets_none(tmp_path, run, command):
    train(run, {"targets": {"mean_return": {"min": 501}, "lap_time": {"max": 1}}})
    command("job", "evaluate", "--root", root := processing_tree(tmp_path / "first", run))
    verdict = json.loads((root / "processing/out/verdict.json").read_text())
    assert verdict["scores"]["train"]["episodes"] == 8
    assert "under 501. train: lap_time was not measured." in verdict["summary"]

    Path(run, "status.json").write_text(json.dumps(status(run) | {"state": "stopped"}))
    command("job", "evaluate", "--root", root := processing_tree(tmp_path / "second", run), code=2)
    assert (
        root / "output/message"
    ).read_text() == "Bad input: The run has not finished: it is stopped."


def test_outside_sagemaker_it_says_so(tmp_path, command):
    for kind in ("train", "evaluate"):
        refusal = command("job", kind, "--root", tmp_path / "none", code=2).stderr
        assert "this runs in a SageMaker job" in refusal
    assert not (tmp_path / "none").exists()
