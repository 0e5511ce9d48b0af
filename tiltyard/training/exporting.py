"""`tiltyard export`: a run's model, written whole or not at all."""

import os
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, require_extra, unknown_name
from tiltyard.export.hugging_face import write_model
from tiltyard.loop.config import GameTextRun, RunConfig, TextRun
from tiltyard.loop.local import Globals
from tiltyard.monsters.bundles.exporting import export_bundle, is_a_monster
from tiltyard.monsters.bundles.origin import Origin
from tiltyard.policies.base import EvalMode
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.runs.outputs import require_empty, staged_folder
from tiltyard.training.keys import Overrides, read_overrides
from tiltyard.training.opening import open_run
from tiltyard.training.stored import trained_mode

FORMATS = ("huggingface", "rllib", "onnx", "ml-agents")


def export_model(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    format: str | None = None,
    merge: bool = False,
    checkpoint: str = "best",
    key: str | os.PathLike[str] | None = None,
) -> Path | str:
    """A LoRA adapter for peft, or with `merge` a whole model for transformers.

    A control policy takes a `format`: rllib, onnx or ml-agents. As onnx, a monster is written as
    a bundle, which `key` signs.
    """
    if (form := (format or "huggingface").lower()) not in FORMATS:
        raise unknown_name("format", form, FORMATS)
    location = require_empty(out)
    config, saved = open_run(run, overrides, checkpoint)
    if isinstance(config, TextRun) and "policy.dtype" not in read_overrides(overrides):
        config = config.changed("policy", dtype="float32")  # bfloat16 would round changes away
    source = os.fspath(run)
    _refuse_misfits(config, source, form, merge)
    with Globals().in_use(), staged_folder(location) as folder:
        if isinstance(config, TextRun):
            outline = ModelSpec.of(config.policy, config.seed)
            weights = outline.prepare_weights(saved.weights, source)
            write_model(outline, weights, folder, system=config.task.system, merge=merge)
        elif form == "onnx" and is_a_monster(config, saved):
            export_bundle(Origin.at(run, overrides, checkpoint), folder, key)
        elif key is not None:
            raise BadInput("--key signs a bundle, which is a monster's with --format onnx.")
        else:
            _write_policy(trained_mode(config, saved, source), form, folder)
    return location


def _refuse_misfits(config: RunConfig, source: str, form: str, merge: bool) -> None:
    if isinstance(config, TextRun):
        if form != "huggingface":
            is_a_teacher = isinstance(config, GameTextRun)
            raise BadInput(
                f"{source} is a language model, and --format {form} is for control policies."
                + " A monster's comes from distil: resume a run that stopped before it."
                * is_a_teacher
            )
    elif form == "huggingface":
        raise BadInput(
            f"{source} is a {config.policy.name} run. Only language models are written for "
            "Hugging Face: give --format rllib, onnx or ml-agents."
        )
    elif merge:
        raise BadInput("--merge is for a language model's adapter.")


def _write_policy(mode: EvalMode[Any, Any], form: str, folder: Path) -> None:
    if form == "rllib":
        from tiltyard.integrations.rllib.exporting import write_module  # imports RLlib

        return write_module(mode, folder)
    require_extra("onnx", "onnx", "onnxruntime")
    from tiltyard.export.onnx import MODEL, MlAgentsGraph, OnnxGraph, write_onnx

    return write_onnx(OnnxGraph(mode) if form == "onnx" else MlAgentsGraph(mode), folder / MODEL)
