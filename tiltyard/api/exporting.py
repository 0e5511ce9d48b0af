"""`tiltyard export`: a run's model, written whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiltyard.api.stored import open_run, trained_mode
from tiltyard.core.errors import BadInput, unknown
from tiltyard.core.runs.checkpoints import Checkpoint
from tiltyard.export.hugging_face import write_model
from tiltyard.loop.config import RunConfig, TextRun
from tiltyard.loop.local import Globals
from tiltyard.policies.text.outline import Outline
from tiltyard.recipes.keys import Overrides, read_overrides

FORMATS = ("huggingface", "rllib")


def export_model(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    format: str | None = None,
    merge: bool = False,
    checkpoint: str = "best",
) -> Path:
    """A LoRA adapter for peft, or with `merge` a whole model for transformers.

    With `format="rllib"`, a control policy as an RLModule.
    """
    path, form = Path(out).expanduser().absolute(), (format or "huggingface").lower()
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"{out} holds something already. Give a new or empty folder as --out.")
    config, saved = open_run(run, overrides, checkpoint)
    if form == "rllib":
        _export_module(config, saved, os.fspath(run), path, merge=merge)
        return path
    if not isinstance(config, TextRun):
        raise BadInput(
            f"{run} is a {config.policy.name} run. Only language models are written for Hugging "
            "Face: give --format rllib."
        )
    if "policy.dtype" not in read_overrides(overrides):  # bfloat16 would round small changes away
        config = config.changed("policy", dtype="float32")
    with _whole(path) as partial:
        outline = Outline.of(config.policy, config.seed)
        write_model(outline, outline.fitted(saved.weights, os.fspath(run)), partial, merge=merge)
    return path


def _export_module(
    config: RunConfig, saved: Checkpoint, source: str, path: Path, *, merge: bool
) -> None:
    if isinstance(config, TextRun):
        raise BadInput(f"{source} is a language model, and --format rllib is for control policies.")
    if merge:
        raise BadInput("--merge is for a language model's adapter.")
    from tiltyard.cluster.rllib.exporting import write_module  # imports RLlib

    with _whole(path) as partial:
        write_module(trained_mode(config, saved, source), partial)


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """A folder to make and fill, which becomes `path` if nothing fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with Globals().in_use(), tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        partial = Path(scratch, "model")
        yield partial
        if not path.exists():
            partial.rename(path)
        else:  # it may be the folder that the user's shell is in
            for file in partial.iterdir():
                file.rename(path / file.name)
