"""`tiltyard export`: a run's model, written whole or not at all."""

import os
from pathlib import Path

from tiltyard.api.opening import open_run
from tiltyard.api.stored import trained_mode
from tiltyard.core.errors import BadInput, unknown
from tiltyard.core.runs.checkpoints import Checkpoint
from tiltyard.core.runs.outputs import entries, filling, location_of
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
) -> Path | str:
    """A LoRA adapter for peft, or with `merge` a whole model for transformers.

    With `format="rllib"`, a control policy as an RLModule.
    """
    if (form := (format or "huggingface").lower()) not in FORMATS:
        raise unknown("format", form, FORMATS)
    if entries(location := location_of(out)):
        raise BadInput(f"{out} holds something already. Give a new or empty folder as --out.")
    config, saved = open_run(run, overrides, checkpoint)
    if isinstance(config, TextRun) and "policy.dtype" not in read_overrides(overrides):
        config = config.changed("policy", dtype="float32")  # bfloat16 would round changes away
    write = _for_rllib if form == "rllib" else _for_hugging_face
    with Globals().in_use(), filling(location) as folder:
        write(config, saved, os.fspath(run), folder, merge)
    return location


def _for_hugging_face(
    config: RunConfig, saved: Checkpoint, source: str, folder: Path, merge: bool
) -> None:
    if not isinstance(config, TextRun):
        raise BadInput(
            f"{source} is a {config.policy.name} run. Only language models are written for "
            "Hugging Face: give --format rllib."
        )
    outline = Outline.of(config.policy, config.seed)
    write_model(outline, outline.fitted(saved.weights, source), folder, merge=merge)


def _for_rllib(
    config: RunConfig, saved: Checkpoint, source: str, folder: Path, merge: bool
) -> None:
    if isinstance(config, TextRun):
        raise BadInput(f"{source} is a language model, and --format rllib is for control policies.")
    if merge:
        raise BadInput("--merge is for a language model's adapter.")
    from tiltyard.cluster.rllib.exporting import write_module  # imports RLlib

    write_module(trained_mode(config, saved, source), folder)
