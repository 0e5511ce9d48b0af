"""`tiltyard export`: a run's model, written whole or not at all."""

import os
from pathlib import Path

from tiltyard.api.stored import open_run
from tiltyard.core.errors import BadInput
from tiltyard.core.runs.outputs import entries, filling, location_of
from tiltyard.export.hugging_face import write_model
from tiltyard.loop.config import TextRun
from tiltyard.loop.local import Globals
from tiltyard.policies.text.outline import Outline
from tiltyard.recipes.keys import Overrides, read_overrides


def export_model(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    merge: bool = False,
    checkpoint: str = "best",
) -> Path | str:
    """A LoRA adapter for peft, or with `merge` a whole model for transformers."""
    if entries(location := location_of(out)):
        raise BadInput(f"{out} holds something already. Give a new or empty folder as --out.")
    config, saved = open_run(run, overrides, checkpoint)
    if not isinstance(config, TextRun):
        raise BadInput(f"{run} is a {config.policy.name} run. Only language models are exported.")
    if "policy.dtype" not in read_overrides(overrides):  # bfloat16 would round small changes away
        config = config.changed("policy", dtype="float32")
    with Globals().in_use(), filling(location) as partial:
        outline = Outline.of(config.policy, config.seed)
        write_model(outline, outline.fitted(saved.weights, os.fspath(run)), partial, merge=merge)
    return location
