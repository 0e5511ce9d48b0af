"""Opens a stored run for `tiltyard.load`, `evaluate` and `export_model`. None starts Ray."""

import os
from pathlib import Path
from typing import Any

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.plugins import declared
from tiltyard.core.references import extend_import_path
from tiltyard.loop.config import import_path_of
from tiltyard.loop.local import Globals
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import RLLIB_PREFIX
from tiltyard.runs.store import require_empty, staged_folder
from tiltyard.training.configure import relocate_stage_inputs
from tiltyard.training.keys import Keys, Overrides, merge, nest, read_overrides
from tiltyard.workloads.base import (
    EvaluateOptions,
    ExportOptions,
    StoredRun,
    Workload,
    build_workload,
)
from tiltyard.workloads.control.rllib import NO_ENV, import_checkpoint
from tiltyard.workloads.serving import find_artefact

_BASELINES = ("random", "script")
_RECORDING_SEED = 2**31  # A clone must not be evaluated on the episodes that it has learned from.
_FORMATS = ("huggingface", "rllib", "onnx", "ml-agents")


def load(
    run: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    checkpoint: str = "best",
    policy: str | None = None,
) -> Any:
    """Return the policy of the best checkpoint, or of the last one where there is no best.

    It is an `Agent`, or for a language model a `TextAgent`. If the run trained several policies,
    `policy` names one.
    """
    workload, stored = open_policy(run, overrides, checkpoint, policy)
    return workload.load(stored)


def evaluate(
    run: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    episodes: int | None = None,
    checkpoint: str = "best",
    video: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
    record: str | os.PathLike[str] | None = None,
    policy: str | None = None,
) -> Evaluation:
    """Play the run's own evaluation episodes, or those of another `seed` or `env.kwargs`.

    A `baseline` plays them in the policy's place: `random`, or a game's own `script`. With
    `record` it plays other episodes, unless `seed` is given, and writes their steps to that new
    Parquet file as demonstrations. Of several policies, `policy` names the one to score.
    """
    if (baseline := baseline and baseline.lower()) not in (None, *_BASELINES):
        raise unknown_name("baseline", str(baseline), _BASELINES)
    keys = read_overrides(overrides) | ({} if episodes is None else {"eval.episodes": episodes})
    if not has_weights(run) and (artefact := find_artefact(os.fspath(run))):
        if record is not None:
            raise BadInput(f"{run} is no run of a control policy, so it cannot be recorded.")
        has_options = bool(baseline or video or policy or checkpoint != "best")
        return artefact.evaluate(keys, has_options=has_options)
    if record is not None:
        keys.setdefault("seed", _RECORDING_SEED)
    untouched = checkpoint == "untouched"
    workload, stored = open_run(run, keys, "best" if untouched else checkpoint, needs_env=True)
    if policy is not None:
        workload.one_policy(stored, policy)  # This refuses a name that the run has not got.
    video_path = None if video is None else Path(video)
    options = EvaluateOptions(untouched, video_path, baseline, record, policy)
    return workload.evaluate(stored, options)


def export_model(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    format: str | None = None,
    merge: bool = False,
    checkpoint: str = "best",
    key: str | os.PathLike[str] | None = None,
    policy: str | None = None,
) -> Path | str:
    """Write a run's model into the folder `out`, whole or not at all, and return that folder.

    A language model becomes a LoRA adapter for peft, or with `merge` a whole model for
    transformers. A control policy becomes ONNX, unless `format` is rllib or ml-agents. As ONNX, a
    monster is written as a bundle, which `key` signs.
    """
    if (format := format and format.lower()) and format not in _FORMATS:
        raise unknown_name("format", format, _FORMATS)
    location = require_empty(out)
    workload, stored = open_policy(run, overrides, checkpoint, policy)
    with Globals().in_use(), staged_folder(location) as folder:
        workload.export(stored, folder, ExportOptions(format or workload.export_format, merge, key))
    return location


def open_policy(
    run: str | os.PathLike[str],
    overrides: Overrides = None,
    checkpoint: str = "best",
    policy: str | None = None,
) -> tuple[Workload[Any], StoredRun]:
    """Do as `open_run` does, for one policy of a run that may have several."""
    workload, stored = open_run(run, overrides, checkpoint)
    return workload.one_policy(stored, policy)


def open_run(
    run: str | os.PathLike[str],
    overrides: Overrides = None,
    checkpoint: str = "best",
    *,
    needs_env: bool = False,
) -> tuple[Workload[Any], StoredRun]:
    """Return the workload and a checkpoint of a run's folder, or of `rllib:PATH`."""
    source, keys = os.fspath(run), read_overrides(overrides)
    extend_import_path(import_path_of(keys))  # A pickle may name the user's modules.
    if imported := import_checkpoint(source):
        implied = {"env.id": NO_ENV} | imported.keys_to_play(nest(keys), needs_env=needs_env)
        return build_workload(nest(implied, keys)), StoredRun(source, imported.checkpoint, keys)
    folder = RunFolder.existing(run)
    for stage in filter(folder.read_config().__contains__, declared("stages")):
        raise BadInput(f"{run} has no weights, since {stage} trains none. Give a later stage.")
    saved = folder.checkpoints.choose(checkpoint)
    return build_workload(stored_values(saved.config, folder, keys)), StoredRun(source, saved, keys)


def stored_values(config: dict[str, Any], folder: RunFolder, overrides: Keys) -> dict[str, Any]:
    """Return a stored config under the user's overrides, once what it names has been approved."""
    keys = merge(approved_config(config, folder, overrides))
    relocated = relocate_stage_inputs(keys, folder)
    return nest(config, {key: new for key, new in relocated.items() if new != keys[key]}, overrides)


def has_weights(run: str | os.PathLike[str]) -> bool:
    """Return whether `run` names an RLlib checkpoint, or a run whose last stage trains a policy."""
    if os.fspath(run).startswith(RLLIB_PREFIX):
        return True
    return RunFolder(run).has_begun() and "policy" in RunFolder.existing(run).read_config()
