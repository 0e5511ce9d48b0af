"""The run that SageMaker has restored from S3, made fit to go on with."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tiltyard.integrations.aws.container import unpack
from tiltyard.runs.folder import RunFolder


def drop_what_is_torn(run: Path) -> None:
    """SageMaker copies files to S3 one by one, so an interruption may leave a part of anything."""
    if not ((run / "config.yaml").exists() and (run / "run.json").exists()):
        shutil.rmtree(run, ignore_errors=True)
        return
    folder = RunFolder(run)
    for name in folder.checkpoints.drop_damaged():
        print(f"The checkpoint {name} was not whole when the job was interrupted.", flush=True)
    if any(folder.metrics) and not folder.checkpoints.paths("last"):
        shutil.rmtree(run, ignore_errors=True)
    elif stages := folder.stage_names():
        for name in (*stages, "baseline"):
            drop_what_is_torn(run / name)


def take_over(channel: Path, earlier: Sequence[str], run: Path) -> None:
    """Lays the `earlier` stages into the run. What was built on other ones is dropped.

    Otherwise the gate would judge the new stages, and pass a model that came from the old.
    """
    noted = run.with_name("taken-over")
    with tempfile.TemporaryDirectory() as scratch:
        given = RunFolder(unpack(channel, Path(scratch)))
        digest = _digest([given.stage(name) for name in earlier])
        if run.exists() and not (noted.exists() and noted.read_text() == digest):
            print("The stages before have changed, so this one starts again.", flush=True)
            shutil.rmtree(run, ignore_errors=True)
        noted.parent.mkdir(exist_ok=True)
        noted.write_text(digest)
        shutil.copytree(scratch, run, dirs_exist_ok=True)


def _digest(stages: Sequence[RunFolder]) -> str:
    """Of what they hand on: weights, trajectories or a data set."""
    digest = hashlib.sha256()
    for stage in stages:
        status = stage.read_status()
        if "stage" in status:
            digest.update(json.dumps([status.get("made"), status.get("version")]).encode())
        for path in (stage.checkpoints.paths("best") or stage.checkpoints.paths("last"))[-1:]:
            digest.update((path / "weights.safetensors").read_bytes())
    return digest.hexdigest()
