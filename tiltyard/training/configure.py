"""Turns a recipe into a workload with a validated config, for a new run or for a resume."""

import json
import math
import reprlib
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared, declared_table
from tiltyard.core.references import extend_import_path, is_unimportable
from tiltyard.loop.config import OBSERVER_KEYS, RunConfig, import_path_of
from tiltyard.policies.registry import policy_config_type, stored_name
from tiltyard.runs.approval_gate import require_approval
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import rllib_folder
from tiltyard.training.data_sources import relocate_kept_data
from tiltyard.training.keys import Keys, key_head, merge, nest
from tiltyard.training.recipe import Recipe
from tiltyard.workloads.base import InitRun, Workload, build_workload, find_workload

_FIXED = ("seed", "init", "env.id", "policy.model")
# For these, and for a schedule, a run may store another value than it was given: the commit of a
# branch, a normaliser that a wrapper has turned on, or the base and the keys of a peft adapter. To
# give the same again changes nothing.
_SETTLED_BY_THE_RUN = (
    *("policy.model_kwargs.revision", "policy.normalise_observations", "policy.normalise_rewards"),
    "policy.teacher_revision",
    *("policy.model", "policy.model_kwargs.subfolder", "policy.adapter", "policy.lora_alpha"),
    "policy.lora_targets",
)


@dataclass(frozen=True)
class ResolvedKeys:
    """The keys that are to be validated, and the recipe that the run will store beside them."""

    keys: Keys
    recipe: Recipe
    newly_overridden: frozenset[str] = frozenset()  # by a resume


def configure(recipe: Recipe, folder: RunFolder) -> tuple[Workload[Any], ResolvedKeys]:
    """Return the workload of the run in `folder`, which is resumed if it has begun."""
    is_new = not folder.has_begun()
    resolved = _new_keys(recipe, find_init(recipe.keys)) if is_new else resume_keys(recipe, folder)
    return build_workload(nest(resolved.keys)), resolved


def configure_new(recipe: Recipe, init: InitRun | None) -> Workload[Any]:
    """Return the workload of a run that is only being checked, as if it started from `init`."""
    return build_workload(nest(_new_keys(recipe, init).keys))


def policy_keys(keys: Keys) -> set[str]:
    """Return every key of the policy that `keys` names."""
    values = nest(keys)
    extend_import_path(import_path_of(values))
    config_type = policy_config_type(values)
    return {*(f"policy.{key}" for key in config_type.key_names()), *config_type.run_keys}


def find_init(keys: Keys) -> InitRun | None:
    """Return the run that `init` names. If it is no run, reading its weights will say so later."""
    init = keys.get("init")
    if not isinstance(init, str) or rllib_folder(init):
        return None
    try:
        folder = RunFolder.existing(init)
    except BadInput:  # An earlier stage may still make it.
        return None
    return InitRun(folder.read_config(), f"init={init}", folder)


def _new_keys(recipe: Recipe, init: InitRun | None) -> ResolvedKeys:
    if isinstance((recipe.own | recipe.overrides).get("policy.name"), str):
        # A shipped recipe serves another policy too, without the keys which that one lacks.
        shipped = {key_head(key) for key in recipe.shipped if key.startswith("policy.")}
        lacking = shipped - policy_keys(recipe.keys)
        kept = {key: value for key, value in recipe.shipped.items() if key_head(key) not in lacking}
        recipe = replace(recipe, shipped=kept)
    values, given = nest(recipe.keys), nest(recipe.own, recipe.overrides)
    defaults = find_workload(values).default_keys(values, given, init)
    recipe = recipe.with_defaults(defaults)
    return ResolvedKeys(_span_schedules(recipe.file_keys, recipe.keys), recipe)


def resume_keys(given: Recipe, folder: RunFolder) -> ResolvedKeys:
    """Return the stored config, with what has since changed in the recipe or the overrides."""
    require_approval(folder, given.overrides)
    earlier = Recipe.from_origin(folder.read_origin())
    recipe = earlier.resumed_with(given)
    stored = relocate_stage_inputs(merge(folder.read_config()), folder)
    newly_overridden = frozenset(map(key_head, _changed(given.overrides, earlier.overrides)))
    overrides = {
        key: value
        for key, value in given.overrides.items()
        if key_head(key) in newly_overridden
        or not (key in _SETTLED_BY_THE_RUN or _falls_to_zero(key, value))
    }
    spared = {"python_path", *map(key_head, earlier.overrides)}
    keys = merge(_apply_edits(stored, earlier.file_keys, recipe.file_keys, spared), overrides)
    keys = relocate_kept_data(_span_schedules(stored, keys), folder)
    keys |= _replace_lost_files(keys, newly_overridden, folder)

    # This comes before validation, which would blame the keys of one policy that the other lacks.
    old, new = stored.get("policy.name"), keys.get("policy.name", "ppo")
    if old and not is_unimportable(old) and old != stored_name(str(new)):
        raise _cannot_change("policy.name", old, new)
    return ResolvedKeys(former_defaults(stored, keys) | keys, recipe, newly_overridden)


def former_defaults(stored: Keys, keys: Keys) -> Keys:
    """Return how a `stored` run behaved, for each key that the policy in `keys` gained later."""
    table = declared_table("former_defaults")
    return {key: table[key] for key in (table.keys() - stored.keys()) & policy_keys(keys)}


def relocate_stage_inputs(keys: Keys, folder: RunFolder) -> Keys:
    """Point the keys that name an earlier stage's files, or kept data, to where those lie now."""
    keys = relocate_kept_data(keys, folder)
    inputs = (key for key in keys if key.startswith(declared("stage_inputs")))
    return keys | {key: folder.beside(keys[key]) for key in inputs if isinstance(keys[key], str)}


def kept_file_names(keys: Keys) -> dict[str, str]:
    """Return the name of the run's own copy, for each key that may name a file that it keeps."""
    arguments = {f"env.kwargs.{name}": name for name in keys.get("env.files") or ()}
    return arguments | declared_table("kept_files")


def checkpoint_to_resume(folder: RunFolder, config: RunConfig) -> Checkpoint | None:
    """Return the last checkpoint, if there is one, and refuse a config that it cannot serve."""
    checkpoint = folder.checkpoints.newest("last", with_state=True)
    if checkpoint is not None:
        _refuse_fixed_changes(merge(checkpoint.config), config)
    elif any(folder.metrics):
        raise BadInput(
            f"{folder.location} has metrics but no checkpoints/last-N to resume from. "
            "Start another run; init=RUN starts it from this one's best weights."
        )
    return checkpoint


def changes_since(checkpoint: Checkpoint, config: RunConfig, given: Keys) -> list[str]:
    """Return each key that differs from the checkpoint's config, as `key=value`."""
    now, heads = merge(config.to_values()), set(map(key_head, given))
    # A key that a later release has added is no change while it is not given, null or false.
    unset = {
        key: value
        for key, value in now.items()
        if key_head(key) not in heads or value is None or value is False
    }
    changed = _changed(now, unset | declared_table("former_defaults") | merge(checkpoint.config))
    for key in ("python_path", *OBSERVER_KEYS):  # Each job has its own, or no checkpoint has any.
        changed.pop(key, None)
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


def _span_schedules(before: Keys, now: Keys) -> Keys:
    """Let the settings that fall to 0 span a run that has been made longer than they are."""
    kept = [
        key for key, value in now.items() if _falls_to_zero(key, value) and value == before.get(key)
    ]
    spanning = dict(now)
    for key, unit in product(kept, ("steps", "updates")):
        old, new = (keys.get(f"stop.{unit}") or math.inf for keys in (before, now))
        length = now[key].get(unit)
        with suppress(TypeError):  # It has no such length, or validation will name a wrong one.
            # Any other setting that was meant to end before the run did may well stay at 0.
            if new > max(old, length) and (key == "policy.lr" or length >= old):
                spanning[key] = {name: part for name, part in now[key].items() if name != unit}
                if unit == "steps" and 1 <= (warmup := now[key].get("warmup") or 0) < length:
                    spanning[key]["warmup"] = warmup / length  # A count would now mean updates.
    return spanning


def _falls_to_zero(key: str, value: object) -> bool:
    is_setting = key.startswith("policy.") and key.count(".") == 1
    return is_setting and isinstance(value, dict) and value.get("end") == 0


def _replace_lost_files(keys: Keys, given_now: frozenset[str], folder: RunFolder) -> Keys:
    """A run that has come from another machine has copies of the files that it trained with."""
    names = kept_file_names(keys)
    paths = {key: str(keys.get(key)) for key in names.keys() - given_now}
    lost = [key for key, path in paths.items() if path[:1] == "/" and not Path(path).exists()]
    return {key: str(copy) for key in lost if (copy := folder.kept(names[key]))}


def _apply_edits(stored: Keys, before: Keys, now: Keys, spared: set[str]) -> Keys:
    removed = before.keys() - now.keys() - spared
    kept = {key: value for key, value in stored.items() if key not in removed}
    return kept | {key: value for key, value in _changed(now, before).items() if key not in spared}


def _changed(now: Keys, before: Keys) -> Keys:
    return {key: value for key, value in now.items() if key not in before or before[key] != value}
