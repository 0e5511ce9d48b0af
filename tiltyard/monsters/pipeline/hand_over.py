"""What a stage takes from the one before: its game, its data, and its weights or its teaching."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.teachers.trajectories import FILE
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import join_location
from tiltyard.training.keys import Keys, merge
from tiltyard.training.resuming import relocated
from tiltyard.training.stage_keys import CONTROL, FUNCTIONS, TEXT
from tiltyard.training.stages import Stage

_OF_THE_GAME = ("env.id", "env.module", "env.kwargs.", "rules.file", "rules.penalty")


def kind_of(config: Mapping[str, Any]) -> str:
    return next((one for one in FUNCTIONS if one in config), TEXT if "task" in config else CONTROL)


@dataclass(frozen=True)
class Before:
    folder: RunFolder
    config: Mapping[str, Any]  # as it is stored, or will be

    @classmethod
    def at(cls, folder: RunFolder) -> "Before":
        return cls(folder, approved_config(folder.read_config(), folder))

    @property
    def kind(self) -> str:
        return kind_of(self.config)

    def as_init(self) -> Keys:
        return {"init": str(self.folder.location)}

    def game(self) -> Keys:
        """By the run's own copies of its files, which nobody goes on editing."""
        stored = relocated(merge(dict(self.config)), self.folder)
        keys = {key: one for key, one in stored.items() if key.startswith(_OF_THE_GAME) and one}
        copies = {f"env.kwargs.{name}": name for name in stored.get("env.files") or ()}
        for key, name in (copies | {"rules.file": "rules"}).items():
            if self.folder.kept(name):
                keys[key] = str(join_location(self.folder.location, f"{name}.yaml"))
        return keys

    def work_for(self, stage: Stage) -> Keys:
        """What it has made, or else what it worked from itself."""
        key, maker = {"curate": ("curate.data", "generate"), TEXT: ("task.data", "curate")}.get(
            stage.kind, ("policy.teacher", TEXT)
        )
        if stage.kind == CONTROL and stage.keys.get("policy.name") != "distil":
            return {}
        if self.kind == maker:
            place = self.folder.location
            return {key: str(join_location(place, FILE) if maker == "generate" else place)}
        if own := relocated(merge(dict(self.config)), self.folder).get(key):
            return {key: own}
        if key in stage.keys:
            return {}
        wanted = "a language model's" if maker == TEXT else f"the stage {maker}"
        raise BadInput(f"It follows {wanted}, and not {self.folder.path.name}. Or give {key}.")


def ready(stage: Stage, before: Before | None, folder: RunFolder) -> Stage:
    """With what it takes from its `init`, or else from the stage before. The user's keys win.

    One that has begun has all that in its own config.
    """
    if folder.has_begun():
        return _with(stage, {}, {}) if stage.is_in_pipeline else stage
    if not stage.is_in_pipeline:
        return _with(stage, {}, before.as_init()) if before and "init" not in stage.keys else stage
    if init := stage.keys.get("init"):
        before = Before.at(RunFolder.existing(str(init)))
    if before is None:
        return _with(stage, {}, {})
    if stage.kind == "generate":
        raise BadInput("It comes first, and takes no init. For weights, give families.start.")
    keys = before.work_for(stage) | before.game()
    if stage.keys.get("env.kwargs.command") or stage.keys.get("env.kwargs.game"):
        keys.pop("env.kwargs.species", None)
    is_taught = before.kind == TEXT and stage.keys.get("policy.name") == "distil"
    has_weights = not ({before.kind, stage.kind} & {*FUNCTIONS} or is_taught)
    return _with(stage, keys, before.as_init() if has_weights else {})


def _with(stage: Stage, handed: Keys, init: Keys) -> Stage:
    """A resume keeps the shipped layer as it was, and so all that was handed over."""
    own, shipped, overrides = (
        {key: value for key, value in layer.items() if key != "init"}
        for layer in (stage.recipe.own, merge(stage.recipe.shipped, handed), stage.overrides)
    )
    recipe = replace(stage.recipe, own=own, shipped=shipped)
    return replace(stage, recipe=recipe, overrides=overrides | init)
