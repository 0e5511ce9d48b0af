import ast
import inspect
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, train
from tiltyard.cli.main import app
from tiltyard.core.options import naming_flags, option

# Only commands lead to these, or in `server/` the flags are vLLM's. `foreign_keys` calls `option`.
FOR_COMMANDS = re.compile(
    r"cli/|integrations/(aws|serve|tune)/|monsters/(?!workloads/)|policies/lm/server/"
    r"|workloads/text/foreign_keys"
)


def test_an_option_is_an_argument_unless_a_command_is_running():
    def both():
        return option("trusted_key"), option(out=Path("my runs/a"), resume=True)

    with naming_flags():
        assert both() == ("--trusted-key", "--out 'my runs/a' --resume")
    assert both() == ("`trusted_key`", "out='my runs/a', resume=True")


def test_one_refusal_names_flags_in_a_command_and_arguments_in_python(run):
    train(run, {"stop.updates": 1})
    printed = CliRunner().invoke(app, ["train", "ppo", "--out", str(run)]).stderr
    assert re.search("--resume .* --overwrite .* --out", printed)
    with pytest.raises(tiltyard.BadInput, match=r"resume=True .* overwrite=True .* `out`"):
        train(run)


def test_no_message_that_python_can_meet_spells_a_flag_itself():
    functions = tiltyard.train, tiltyard.load, tiltyard.evaluate, tiltyard.export_model
    names = {name for function in functions for name in inspect.signature(function).parameters}
    flag, found = re.compile(rf"--({'|'.join(names)})\b"), []
    for path in (package := ROOT / "tiltyard").rglob("*.py"):
        source = path.read_text()
        if FOR_COMMANDS.match(name := str(path.relative_to(package))) or not flag.search(source):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                text = re.sub(r"`tiltyard [^`]*`", "", str(node.value))  # A whole command is right.
                found += [f"{name}:{node.lineno}"] * bool(flag.search(text))
    assert found == [], "Name these options by tiltyard.core.options.option."
