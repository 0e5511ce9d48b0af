"""/opt/ml as SageMaker lays it out, and the Dockerfile's own entry point run on it."""

import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

from tests.forks import ForkedCommand, fresh_command
from tests.running import ROOT

ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.M)[1])


def training_tree(folder, hyperparameters, channels=(), host="algo-1", hosts=("algo-1",)):
    """Each channel is a file or a folder, to be copied in."""
    root = folder / "opt/ml"
    for name in ("input/config", "input/data", "model", "output", "checkpoints"):
        (root / name).mkdir(parents=True)
    resources = {"current_host": host, "hosts": list(hosts), "network_interface_name": "eth0"}
    (root / "input/config/resourceconfig.json").write_text(json.dumps(resources))
    (root / "input/config/hyperparameters.json").write_text(json.dumps(hyperparameters))
    for name, source in dict(channels).items():
        (channel := root / "input/data" / name).mkdir()
        copy = shutil.copy if source.is_file() else _copy_into
        copy(source, channel)
    return root


def _copy_into(source, folder):
    shutil.copytree(source, folder, dirs_exist_ok=True)


def as_the_sdk_writes(keys):
    return {key: json.dumps(value) for key, value in keys.items()}


def start(root, *arguments, variables=None):
    """In an empty folder, and with no approvals, so that it has only what the job was given."""
    program, *fixed = ENTRYPOINT[ENTRYPOINT.index("--") + 1 :]  # tini only passes signals on
    (empty := root.with_name("empty")).mkdir(exist_ok=True)
    command = [Path(sys.executable).with_name(program)]
    arguments = [*fixed, *arguments, "--root", root]
    env = {**(variables or os.environ), "XDG_CONFIG_HOME": str(root.with_name("config"))}
    if variables:
        return fresh_command(command, arguments, empty, env)
    return ForkedCommand(command, arguments, empty, env, merge_stderr=True)


def finish(process):
    """Its exit code and its log."""
    try:
        log = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    return process.returncode, log


def archive(folder, path):
    with tarfile.open(path, "w:gz") as made:
        for entry in folder.iterdir():
            made.add(entry, entry.name)
    return path
