"""A run folder as a Tune checkpoint, from which that trial or, under PBT, another continues."""

import math
import shutil
from pathlib import Path

from tiltyard.runs.checkpoints import CheckpointStore
from tiltyard.runs.files import atomic_folder, read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys
from tiltyard.training.train import change_settings

FORMAT = 1
_LABEL = "trial.json"


def last_stage(folder: RunFolder) -> RunFolder:
    """Return the stage by which a trial is scored and mutated, since stages' returns differ."""
    return folder.stage(names[-1]) if (names := folder.stage_names()) else folder


def setting_name(key: str, stages: list[str]) -> str:
    """Return `lr` for `policy.lr`, also as a key of the last stage, and "" for any other key."""
    key = key.removeprefix(f"stages.{stages[-1]}.") if stages else key
    return key.removeprefix("policy.") if key.startswith("policy.") else ""


def current_values(folder: RunFolder, sampled: Keys, *, at_steps: int | None = None) -> Keys:
    """Return a trial's values as PBT or `tiltyard set` has left them, now or `at_steps`."""
    if not folder.has_begun():
        return sampled
    given = folder.read_origin()["overrides"]
    stages = folder.stage_names()
    requests = last_stage(folder).requests.after(0)
    requested = {name: value for request in requests for name, value in request.items()}
    if requested and at_steps is not None:
        rows = last_stage(folder).metrics
        row = next((row for row in rows if row["steps"] >= at_steps), {})
        requested = {name: row.get(f"settings/{name}") for name in requested}
    found = {key: requested.get(setting_name(key, stages)) for key in sampled}
    return {key: given.get(key, sampled[key]) if new is None else new for key, new in found.items()}


def save_checkpoint(folder: RunFolder, name: str, values: Keys, checkpoint: Path) -> None:
    """Copy a run into `checkpoint`, labelled with its trial's name and values."""
    shutil.copytree(folder.path, checkpoint, ignore=_older_checkpoints, dirs_exist_ok=True)
    write_atomically(
        checkpoint / _LABEL, to_json({"format": FORMAT, "trial": name, "values": values})
    )


def _older_checkpoints(place: str, _: list[str]) -> list[str]:
    return [path.name for path in CheckpointStore(Path(place)).paths("last")[:-1]]


def restore_checkpoint(folder: RunFolder, name: str, values: Keys, checkpoint: Path) -> Keys:
    """Continue a trial from `checkpoint`, and send its changed settings to the command actor.

    Return the changed values that are not settings, which the resume takes as overrides.
    """
    label = read_versioned(checkpoint / _LABEL, FORMAT)
    if label["trial"] != name:
        _keep_if_better(folder, RunFolder(checkpoint))
    if label["trial"] != name or not folder.has_begun():
        _replace(folder.path, checkpoint)
    run = RunFolder.existing(folder.path)
    stages = folder.stage_names()
    if label["trial"] != name:
        message = f"Took over the weights and the history of {label['trial']}."
        update = run.read_status()["checkpoint"]
        run.events.append({"update": update, "kind": "note", "message": message})

    changed = {key: value for key, value in values.items() if value != label["values"].get(key)}
    known = run.read_origin()["settings"]
    settings = {key: found for key in changed if (found := setting_name(key, stages)) in known}
    if settings:
        change_settings(run.path, {f"policy.{settings[key]}": changed[key] for key in settings})
    return {key: value for key, value in changed.items() if key not in settings}


def replaced_run(folder: RunFolder) -> RunFolder:
    """Return the folder that keeps a trial's best run once it has taken over a poorer one."""
    return RunFolder(folder.path.with_name(f"{folder.path.name}-replaced"))


def _keep_if_better(folder: RunFolder, source: RunFolder) -> None:
    """Keep a run that has fallen behind, if its best weights beat those that replace them."""
    if _best_return(folder) > max(_best_return(source), _best_return(replaced_run(folder))):
        _replace(replaced_run(folder).path, folder.path)


def _best_return(folder: RunFolder) -> float:
    best = last_stage(folder).read_status().get("best")
    return float(best["mean_return"]) if best else -math.inf


def _replace(path: Path, checkpoint: Path) -> None:
    """Replace a folder by renaming, so that a kill never leaves a mixture of two runs."""
    with atomic_folder(path) as partial:
        shutil.copytree(checkpoint, partial, ignore=shutil.ignore_patterns(_LABEL))
