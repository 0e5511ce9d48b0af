"""A run folder as a checkpoint of Tune, from which that trial or another goes on."""

import math
import shutil
from pathlib import Path

from tiltyard.runs.checkpoints import CheckpointStore
from tiltyard.runs.files import atomic_folder, read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys
from tiltyard.training.steering import change_settings

FORMAT = 1
_LABEL = "trial.json"


def last_stage(folder: RunFolder) -> RunFolder:
    """The one that a trial is judged and steered by, since each has a return of its own kind."""
    return folder.stage(names[-1]) if (names := folder.stage_names()) else folder


def setting_of(key: str, stages: list[str]) -> str:
    """`lr` for `policy.lr`, also as a key of the last stage. Any other key gives no setting."""
    key = key.removeprefix(f"stages.{stages[-1]}.") if stages else key
    return key.removeprefix("policy.") if key.startswith("policy.") else ""


def values_in_force(folder: RunFolder, drawn: Keys, *, at_steps: int | None = None) -> Keys:
    """What has become of a trial's values, by a take-over or by `set`: by now, or `at_steps`."""
    if not folder.has_begun():
        return drawn
    given = folder.read_origin()["overrides"]
    stages = folder.stage_names()
    requests = last_stage(folder).requests.after(0)
    requested = {name: value for request in requests for name, value in request.items()}
    if requested and at_steps is not None:
        rows = last_stage(folder).metrics
        row = next((row for row in rows if row["steps"] >= at_steps), {})
        requested = {name: row.get(f"settings/{name}") for name in requested}
    found = {key: requested.get(setting_of(key, stages)) for key in drawn}
    return {key: given.get(key, drawn[key]) if new is None else new for key, new in found.items()}


def copy_out(folder: RunFolder, name: str, values: Keys, checkpoint: Path) -> None:
    shutil.copytree(folder.path, checkpoint, ignore=_older_checkpoints, dirs_exist_ok=True)
    write_atomically(
        checkpoint / _LABEL, to_json({"format": FORMAT, "trial": name, "values": values})
    )


def _older_checkpoints(place: str, _: list[str]) -> list[str]:
    return [path.name for path in CheckpointStore(Path(place)).paths("last")[:-1]]


def take_over(folder: RunFolder, name: str, values: Keys, checkpoint: Path) -> Keys:
    """Changed settings go to the command actor. Returns the other changes, for the resume."""
    label = read_versioned(checkpoint / _LABEL, FORMAT)
    if label["trial"] != name:
        _set_aside_if_better(folder, RunFolder(checkpoint))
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
    settings = {key: one for key in changed if (one := setting_of(key, stages)) in known}
    if settings:
        change_settings(run.path, {f"policy.{one}": changed[key] for key, one in settings.items()})
    return {key: value for key, value in changed.items() if key not in settings}


def replaced(folder: RunFolder) -> RunFolder:
    """Return the folder that keeps a trial's best run once it has taken over a poorer one."""
    return RunFolder(folder.path.with_name(f"{folder.path.name}-replaced"))


def _set_aside_if_better(folder: RunFolder, taken: RunFolder) -> None:
    """Keep a run that has fallen behind, if its best weights beat those that replace them."""
    if _best_return(folder) > max(_best_return(taken), _best_return(replaced(folder))):
        _replace(replaced(folder).path, folder.path)


def _best_return(folder: RunFolder) -> float:
    best = last_stage(folder).read_status().get("best")
    return float(best["mean_return"]) if best else -math.inf


def _replace(path: Path, checkpoint: Path) -> None:
    with atomic_folder(path) as partial:
        shutil.copytree(checkpoint, partial, ignore=shutil.ignore_patterns(_LABEL))
