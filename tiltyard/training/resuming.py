"""What a resume takes from the stored run, and what it may change."""

import json
import math
import reprlib
from contextlib import suppress
from itertools import product
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.core.references import is_unimportable
from tiltyard.loop.config import RunConfig
from tiltyard.policies.registry import stored_name
from tiltyard.runs.approval_gate import require_approval
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, merge
from tiltyard.training.recipe import Recipe

_FIXED = ("seed", "init", "env.id", "policy.model")
# For these, and for a schedule, a run may store another value than it was given: the commit of a
# branch, or a normaliser that a wrapper has turned on. To give the same again changes nothing.
_SETTLED_BY_THE_RUN = (
    *("policy.model_kwargs.revision", "policy.normalise_observations", "policy.normalise_rewards"),
)
_FROM_STAGES = ("curate.data", "task.data", "policy.teacher", "rules.file", "env.kwargs.")


class Resume:
    """The stored config stands, but for what has since changed in the recipe or the overrides."""

    def __init__(self, folder: RunFolder, recipe: Recipe | None, overrides: Keys) -> None:
        require_approval(folder, overrides)
        origin = folder.read_origin()
        stored = relocated(merge(folder.read_config()), folder)
        earlier = Recipe(**origin["recipe"])
        earlier_overrides = origin["overrides"]
        self.recipe = earlier.succeeded_by(recipe)
        self.all_overrides: Keys = earlier_overrides | overrides
        self.newly_overridden = set(map(head, _changed(overrides, earlier_overrides)))
        spared = {"python_path", *map(head, earlier_overrides)}
        overrides = {
            key: one
            for key, one in overrides.items()
            if head(key) in self.newly_overridden
            or not (key in _SETTLED_BY_THE_RUN or _falls_to_zero(key, one))
        }
        self.keys = merge(_edited(stored, earlier.keys, self.recipe.keys, spared), overrides)
        self.keys = with_schedules_spanning(stored, self.keys)
        self.keys |= _copies_of_lost_files(self.keys, self.newly_overridden, folder)

        # Before validation, which would blame the keys of one policy that the other lacks.
        old = stored.get("policy.name")
        new = self.keys.get("policy.name", "ppo")
        if old and not is_unimportable(old) and old != stored_name(str(new)):
            raise _cannot_change("policy.name", old, new)


def with_schedules_spanning(before: Keys, now: Keys) -> Keys:
    """Let the settings that fall to 0 span a run that has been made longer than they are."""
    kept = [key for key, one in now.items() if _falls_to_zero(key, one) and one == before.get(key)]
    spanning = dict(now)
    for key, unit in product(kept, ("steps", "updates")):
        old, new = (keys.get(f"stop.{unit}") or math.inf for keys in (before, now))
        length = now[key].get(unit)
        with suppress(TypeError):  # it has no such length, or validation will name a wrong one
            # Any other setting that was meant to end before the run did may well stay at 0.
            if new > max(old, length) and (key == "policy.lr" or length >= old):
                spanning[key] = {name: one for name, one in now[key].items() if name != unit}
    return spanning


def _falls_to_zero(key: str, value: object) -> bool:
    is_setting = key.startswith("policy.") and key.count(".") == 1
    return is_setting and isinstance(value, dict) and value.get("end") == 0


def relocated(keys: Keys, folder: RunFolder) -> Keys:
    """With what it took from other stages where that lies now."""
    taken = (key for key in keys if key.startswith(_FROM_STAGES) and isinstance(keys[key], str))
    return keys | {key: folder.beside(keys[key]) for key in taken}


def _copies_of_lost_files(keys: Keys, given_now: set[str], folder: RunFolder) -> Keys:
    """A run that has come from another machine has the files that it trained with."""
    names = {f"env.kwargs.{name}": name for name in keys.get("env.files") or ()}
    paths = {
        key: str(keys.get(key)) for key in (names | {"rules.file": "rules"}).keys() - given_now
    }
    lost = [key for key, path in paths.items() if path[:1] == "/" and not Path(path).exists()]
    return {key: str(copy) for key in lost if (copy := folder.kept(names.get(key, "rules")))}


def checkpoint_to_resume(folder: RunFolder, config: RunConfig) -> Checkpoint | None:
    """None for a run with no update yet. Refuses a config that the checkpoint cannot serve."""
    checkpoint = folder.checkpoints.newest("last", with_state=True)
    if checkpoint is not None:
        _refuse_fixed_changes(merge(checkpoint.config), config)
    elif any(folder.metrics):
        raise BadInput(
            f"{folder.location} has metrics but no checkpoints/last-N to resume from. "
            "Start another run; init=RUN starts it from this one's best weights."
        )
    return checkpoint


def changes_since(checkpoint: Checkpoint, config: RunConfig) -> list[str]:
    now = merge(config.to_values())
    # A key that a later release has added is no change while it is null or false.
    unset = {key: value for key, value in now.items() if value is None or value is False}
    changed = _changed(now, unset | merge(checkpoint.config))
    changed.pop("python_path", None)  # each job has its own
    return [f"{key}={json.dumps(value)}" for key, value in changed.items()]


def _refuse_fixed_changes(before: Keys, config: RunConfig) -> None:
    fixed = (*_FIXED, *(f"policy.{name}" for name in config.policy.fixed))
    now = merge(config.to_values())
    added = {key: None for key in now if key.startswith("policy.model_kwargs")}
    for key, old in (added | before).items():
        is_fixed = key in fixed or key.startswith("policy.model_kwargs")
        # An object from the first program can only be given again; the weights' shapes check it.
        if is_fixed and old != now.get(key) and not is_unimportable(old):
            raise _cannot_change(key, old, now.get(key))


def _cannot_change(key: str, old: object, new: object) -> BadInput:
    return BadInput(
        f"A resume cannot change {key}, from {reprlib.repr(old)} to {reprlib.repr(new)}. "
        "Start another run; init=RUN starts it from this one's weights."
    )


def _edited(stored: Keys, before: Keys, now: Keys, spared: set[str]) -> Keys:
    removed = before.keys() - now.keys() - spared
    kept = {key: value for key, value in stored.items() if key not in removed}
    return kept | {key: value for key, value in _changed(now, before).items() if key not in spared}


def _changed(now: Keys, before: Keys) -> Keys:
    return {key: value for key, value in now.items() if key not in before or before[key] != value}


def head(key: str) -> str:
    """`policy.lr` for `policy.lr.end`."""
    return ".".join(key.split(".")[: 3 if "kwargs." in key else 2])
