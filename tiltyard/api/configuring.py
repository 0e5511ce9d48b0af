"""A run's config from its recipe and overrides, and on a resume from what the run has stored."""

import os
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import import_folder, is_unimportable
from tiltyard.core.runs.checkpoints import Checkpoint
from tiltyard.core.runs.folder import RunFolder
from tiltyard.loop.config import RunConfig
from tiltyard.policies.registry import find_policy
from tiltyard.recipes.reading import Keys, flatten, nest

_FIXED = ("seed", "init", "env.id", "policy.name", "policy.model", "policy.model_kwargs")


@dataclass(frozen=True)
class Configured:
    config: RunConfig
    origin: dict[str, Any]  # for run.json
    reclaimed: list[str]  # settings that an override has now changed, over any earlier `set`


def configure(recipe: list[Keys], overrides: Keys, folder: RunFolder) -> Configured:
    """On a resume the stored config stands, but for what has changed in the recipe or overrides."""
    origin: dict[str, Any] = {"recipe": {}, "overrides": {}}
    layers = recipe
    if folder.has_begun():
        origin = folder.read_origin()
        edits = _changed(_merged(recipe), origin["recipe"])
        edits = {key: value for key, value in edits.items() if key not in origin["overrides"]}
        layers = [stored_keys(folder.read_config()), edits]
    config = RunConfig.build(nest([*layers, overrides]))
    settings = find_policy(config.policy.name).settings()
    changed = {".".join(key.split(".")[:2]) for key in _changed(overrides, origin["overrides"])}
    return Configured(
        config,
        origin={
            "recipe": _merged(recipe),
            "overrides": origin["overrides"] | overrides,
            "settings": {name: _ends(config, name) for name in settings},
        },
        reclaimed=[name for name in settings if f"policy.{name}" in changed],
    )


def _ends(config: RunConfig, setting: str) -> tuple[float, float | None]:
    allowed = config.policy.range_of(setting)
    assert allowed is not None  # the registry has checked
    return allowed.low, allowed.high


def stored_keys(config: Mapping[str, Any]) -> Keys:
    return flatten(config, Path(os.devnull))  # its paths are resolved already


def _merged(layers: list[Keys]) -> Keys:
    return stored_keys(nest(layers))


def _changed(now: Keys, before: Keys) -> Keys:
    return {key: value for key, value in now.items() if key not in before or before[key] != value}


def refuse_changes_that_cannot_apply(config: RunConfig, checkpoint: Checkpoint) -> None:
    now = config.to_values()
    for key in (*_FIXED, *(f"policy.{name}" for name in config.policy.fixed)):
        section, _, name = key.rpartition(".")
        old, new = (values.get(section, values).get(name) for values in (checkpoint.config, now))
        # An object from the first program can only be given again; the weights' shapes check it.
        if old != new and not is_unimportable(old):
            raise BadInput(
                f"A resume cannot change {key}, from {reprlib.repr(old)} to {reprlib.repr(new)}. "
                "Start another run; init=RUN starts it from this one's weights."
            )


def with_import_folders(config: RunConfig) -> RunConfig:
    """Notes where the user's modules were found, so that the run opens from any folder."""
    references = config.env.id, config.policy.name, config.policy.model or ""
    folders = dict.fromkeys([*config.python_path, *filter(None, map(import_folder, references))])
    return config.model_copy(update={"python_path": tuple(folders)})
