"""Each example, the way its docstring says to run it. `make scores` trains A2C to its goal."""

import ast
import json
import runpy
import subprocess
import sys

import pytest

import tiltyard
from tests.running import ROOT, cli, cli_here, rows, status
from tiltyard.core import references
from tiltyard.policies import registry

EXAMPLES = ROOT / "examples"
SHORT = ["stop.return=null", "collect.steps=32", "eval.episodes=2", "--local"]


@pytest.mark.usefixtures("shared_workers")
def test_a_script_trains_what_it_defines_on_ray(tmp_path):
    script = [sys.executable, EXAMPLES / "own_environment.py"]
    result = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    (run,) = (tmp_path / "runs").iterdir()
    assert len({actor["pid"] for actor in status(run)["actors"]}) >= 4
    assert status(run)["best"]["mean_return"] >= 0.9
    evaluated = cli("eval", run, "--json", cwd=tmp_path)
    assert json.loads(evaluated.stdout)["mean_return"] == pytest.approx(
        status(run)["best"]["mean_return"]
    )


@pytest.mark.parametrize(("name", "goal"), [("own_model", 200), ("a2c", 100)])
def test_a_script_s_model_or_policy_learns(run, monkeypatch, name, goal):
    train = tiltyard.train

    def sooner(recipe, keys):
        train(recipe, keys | {"stop.return": goal}, out=run, local=True, quiet=True)

    monkeypatch.setattr(tiltyard, "train", sooner)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    monkeypatch.setattr(references, "_registered", {})
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert status(run)["best"]["mean_return"] >= goal


@pytest.mark.parametrize("name", ["own_environment", "own_model", "a2c"])
def test_a_recipe_finds_the_module_beside_it_and_resumes(run, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    try:
        cli_here("train", EXAMPLES / f"{name}.yaml", "stop.updates=5", *SHORT, "--out", run)
    finally:
        sys.modules.pop(name, None)
    again = ["train", run / "config.yaml", "stop.updates=6", *SHORT, "--out", run, "--resume"]
    cli(*again, cwd=tmp_path)  # a new program, which has only the run to go by
    assert [row["train/loss"] is not None for row in rows(run)[4:]] == [True, True]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_only_the_public_api_is_used(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    wanted = [] if path.name == "arithmetic_reward.py" else ["tiltyard"]  # a reward needs none
    assert [name for name in imported if name.startswith("tiltyard")] == wanted
    assert not [
        node
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr != "__init__"
    ]
