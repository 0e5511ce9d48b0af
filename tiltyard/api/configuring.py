"""A run's config from its recipe and overrides, and on a resume from what the run has stored."""

import json
import reprlib
from dataclasses import asdict, dataclass, replace
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path, import_folder, is_unimportable
from tiltyard.core.runs.checkpoints import Checkpoint
from tiltyard.core.runs.folder import RunFolder
from tiltyard.envs.source import EnvSource
from tiltyard.loop.config import RunConfig, import_path_of
from tiltyard.policies.registry import find_policy, stored_name
from tiltyard.recipes.reading import Keys, Recipe, merge, nest

_FIXED = ("seed", "init", "env.id", "policy.model", "policy.model_kwargs")


@dataclass(frozen=True)
class Configured:
    config: RunConfig
    origin: dict[str, Any]  # for run.json
    reclaimed: list[str]  # settings that an override has now changed, over any earlier `set`


def configure(recipe: Recipe | None, overrides: Keys, folder: RunFolder) -> Configured:
    """On a resume the stored config stands, but for what has changed in the recipe or overrides."""
    if folder.has_begun():
        origin = folder.read_origin()
        earlier, earlier_overrides = Recipe(**origin["recipe"]), origin["overrides"]
        recipe = recipe or earlier
        if recipe.shipped_name == earlier.shipped_name:  # an upgrade is no edit of the user's
            recipe = replace(recipe, shipped=earlier.shipped)
        spared = {"python_path", *map(_head, earlier_overrides)}
        stored = merge(folder.read_config())
        below = _edited(stored, earlier.keys, recipe.keys, spared)
        _refuse_another_policy(stored, below | overrides)
    elif recipe is None:
        raise BadInput(f"{folder.path} was stopped before it began: give the recipe again.")
    else:
        recipe = _for_its_policy(recipe, overrides)
        below, earlier_overrides = recipe.keys, {}
    config = RunConfig.build(nest(below, overrides))
    settings = find_policy(config.policy.name).settings()
    changed = set(map(_head, _changed(overrides, earlier_overrides)))
    return Configured(
        config,
        origin={
            "recipe": asdict(recipe),
            "overrides": earlier_overrides | overrides,
            "settings": {name: _ends(config, name) for name in settings},
        },
        reclaimed=[name for name in settings if f"policy.{name}" in changed],
    )


def _for_its_policy(recipe: Recipe, overrides: Keys) -> Recipe:
    """A shipped recipe serves another policy too, without the keys which that one lacks."""
    name = (recipe.own | overrides).get("policy.name")
    if not isinstance(name, str):
        return recipe
    extend_import_path(import_path_of(nest(recipe.keys, overrides)))
    known = {f"policy.{key}" for key in find_policy(name).config_type.key_names()}
    kept = [key for key in recipe.shipped if key in known or not key.startswith("policy.")]
    return replace(recipe, shipped={key: recipe.shipped[key] for key in kept})


def _refuse_another_policy(stored: Keys, now: Keys) -> None:
    """Before validation, which would blame the keys of the one that the other lacks."""
    old, new = stored.get("policy.name"), now.get("policy.name", "ppo")
    if not is_unimportable(old) and old != stored_name(str(new)):
        raise _cannot_change("policy.name", old, new)


def _edited(stored: Keys, before: Keys, now: Keys, spared: set[str]) -> Keys:
    removed = before.keys() - now.keys() - spared
    kept = {key: value for key, value in stored.items() if key not in removed}
    return kept | {key: value for key, value in _changed(now, before).items() if key not in spared}


def _head(key: str) -> str:
    """`policy.lr` for `policy.lr.end`."""
    return ".".join(key.split(".")[: 3 if "kwargs." in key else 2])


def _ends(config: RunConfig, setting: str) -> tuple[float, float | None]:
    allowed = config.policy.range_of(setting)
    assert allowed is not None  # the registry has checked
    return allowed.low, allowed.high


def _changed(now: Keys, before: Keys) -> Keys:
    return {key: value for key, value in now.items() if key not in before or before[key] != value}


def refuse_changes_that_cannot_apply(config: RunConfig, checkpoint: Checkpoint) -> None:
    before = merge(checkpoint.config)
    fixed = (*_FIXED, *(f"policy.{name}" for name in config.policy.fixed))
    for key, new in _changed(merge(config.to_values()), before).items():
        # An object from the first program can only be given again; the weights' shapes check it.
        if ".".join(key.split(".")[:2]) in fixed and not is_unimportable(before.get(key)):
            raise _cannot_change(key, before.get(key), new)


def _cannot_change(key: str, old: object, new: object) -> BadInput:
    return BadInput(
        f"A resume cannot change {key}, from {reprlib.repr(old)} to {reprlib.repr(new)}. "
        "Start another run; init=RUN starts it from this one's weights."
    )


def changes_since(checkpoint: Checkpoint, config: RunConfig) -> list[str]:
    changed = _changed(merge(config.to_values()), merge(checkpoint.config))
    return [f"{key}={json.dumps(value)}" for key, value in changed.items()]


def with_origins_of_code(config: RunConfig, source: EnvSource) -> RunConfig:
    """Notes where the user's code was found, so that the run opens from any folder or program."""
    env = config.env.model_copy(update={"module": config.env.module or source.registered_by})
    references = env.id, f"{env.module}:", config.policy.name, config.policy.model or ""
    folders = dict.fromkeys([*config.python_path, *filter(None, map(import_folder, references))])
    return config.model_copy(update={"env": env, "python_path": tuple(folders)})
