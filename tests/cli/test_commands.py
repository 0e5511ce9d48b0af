import json
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from tests.running import SMALL, as_arguments, cli, rows, toy, train
from tiltyard.cli.main import app


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def assert_refused(result, cause):
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("command", [["--help"], ["train", "--help"], ["recipes"]])
def test_help_imports_nothing_heavy(command):
    profile = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tiltyard", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in profile.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "numpy", "gymnasium"}


def test_a_printed_recipe_trains_into_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = [line.split()[0] for line in invoke("recipes").stdout.splitlines()]
    assert listed[:4] == ["acrobot", "acrobot-dqn", "arena", "atari"]
    assert listed[-1] == "bench-wide"
    (tmp_path / "mine.yaml").write_text(invoke("recipes", "cartpole").stdout)
    for folder in ("runs/mine", "runs/mine-2"):
        result = invoke("train", "mine.yaml", "--local", *as_arguments(SMALL), "stop.updates=1")
        assert result.stdout.endswith(f"Report: {folder}/report.html\n")
        assert "<svg" in (tmp_path / folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cartpol"], "Did you mean cartpole?"),
        (["cartpole", "policy.epoch=3"], "Did you mean policy.epochs?"),
        (["ppo", "env.id=CartPol-v1"], "Did you mean CartPole-v1?"),
        (["ppo"], "give env.id="),
        (["dqn", "env.id=Pendulum-v1"], "DQN needs discrete actions"),
        (["cartpole-dqn", "policy.replay_size=1e12"], "needs 76,000.0 GB"),
        (["cartpole", "env.count=4096", "collect.actors=4096"], "collect.actors=4096 needs"),
        (["cartpole", "--resume"], "no run to resume"),
        pytest.param(
            ["cartpole", "learner.device=cuda"],
            "no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, arguments, cause):
    assert_refused(invoke("train", *arguments, "--out", tmp_path / "runs/new"), cause)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_checkpoint_is_refused_by_every_command(run):
    train(run)
    for path in run.glob("checkpoints/*/weights.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    assert_refused(invoke("eval", run), "is damaged")
    assert_refused(invoke("train", "ppo", "--out", run, "--resume"), "is damaged")
    assert_refused(
        invoke("train", "cartpole", f"init={run}", "--out", run.parent / "b"), "is damaged"
    )


def test_set_and_eval_refuse_what_they_cannot_use(run, tmp_path):
    train(run, recipe="dqn")
    assert_refused(
        invoke("set", run, "policy.kl_coef=1"),
        "Valid: policy.lr, policy.priority_beta, policy.epsilon",
    )
    assert_refused(invoke("set", run, "policy.lr=1", "policy.epsilon=2"), "should be from 0 to 1")
    assert_refused(invoke("set", tmp_path, "policy.lr=1"), "not a run folder")
    assert_refused(invoke("eval", run, "--checkpoint", "bset"), "Did you mean best?")
    assert_refused(invoke("eval", run, "--episodes", 0), "eval.episodes=0")
    assert not (run / "requests").exists()
    assert "it is not live" in invoke("set", run, "policy.lr=1").stdout


def test_json_is_alone_on_standard_output(run):
    train(run, toy("Chatty"))
    result = cli("eval", run, "--json", "--episodes", 3)
    expected = {
        "mean_return": 6,
        "std_return": 0,
        "mean_length": 3,
        "episodes": 3,
        "capped_episodes": 0,
    }
    assert json.loads(result.stdout) == expected
    assert "from C" in result.stderr


def test_a_breakpoint_works_locally(run, tmp_path):
    source = (
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "def make(index):\n"
        "    if index == 3:\n"
        "        breakpoint()\n"
        "    return CartPoleEnv()\n"
    )
    (tmp_path / "paused.py").write_text(source)
    keys = SMALL | {"env.id": "paused:make", "stop.updates": 1}
    result = cli(
        "train",
        "ppo",
        *as_arguments(keys),
        "--local",
        "--out",
        run,
        cwd=tmp_path,
        input="p index * 111\nc\n",
    )
    assert "(Pdb) 333" in result.stdout
    assert len(rows(run)) == 1


def test_a_resume_needs_no_recipe_and_says_what_changed(run):
    train(run)
    resume = ["--out", run, "--resume", "--local"]
    assert "It is at stop.updates already" in invoke("train", *resume).stdout
    assert (
        "from update 4, with stop.updates=5." in invoke("train", "stop.updates=5", *resume).stdout
    )
    assert_refused(invoke("train", "cartpole-dqn", *resume), "cannot change policy.name")
    assert len(rows(run)) == 5


def test_a_shipped_recipe_serves_another_policy(run):
    train(run, {"policy.name": "dqn"}, "cartpole")
    train(run, {"stop.updates": 5}, "cartpole", resume=True)
    assert rows(run)[-1]["settings/epsilon"] < 1
