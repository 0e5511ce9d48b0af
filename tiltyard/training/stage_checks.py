"""What a later stage would refuse is refused before the first one starts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.loop.config import GameTextRun
from tiltyard.loop.local import Globals
from tiltyard.monsters.pipeline.game_plan import Pupil
from tiltyard.monsters.pipeline.hand_over import Before, ready
from tiltyard.monsters.pipeline.teaching import check_function, configure_function
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.policies.lm.blueprint import trained_shapes
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configuring import configure
from tiltyard.training.inheriting import with_model_of
from tiltyard.training.resuming import checkpoint_to_resume
from tiltyard.training.site import Site
from tiltyard.training.stage_keys import FUNCTIONS, TEXT
from tiltyard.training.stages import Stage


def checked(
    stages: Sequence[Stage], first: int, parent: RunFolder, site: Site
) -> list[dict[str, Any]]:
    """Every stage's config, from the stage `first` on as it will be."""
    folders = [parent.stage(stage.name) for stage in stages]
    configs, weights = [folder.read_config() for folder in folders[:first]], []
    for place, stage in enumerate(stages[first:], first):
        before = Before(folders[place - 1], configs[-1]) if place else None
        try:
            own = _as_it_will_run(stage, before, folders[place])
            has_inputs = place == first or not stage.is_in_pipeline
            # The first stage that plans or trains a language model checks the game for them all.
            is_checked = any(one.kind in ("generate", TEXT) for one in stages[first:place])
            config, kind_of_weights = _check(own, folders[place], site, has_inputs, is_checked)
        except BadInput as error:
            raise BadInput(f"In the stage {stage.name}: {error}") from None
        configs.append(config)
        weights.append((stage, kind_of_weights))
    for (earlier, had), (stage, needs) in pairwise(weights):
        if (
            had
            and needs
            and had != needs
            and earlier.kind == stage.kind
            and "init" not in stage.keys
        ):
            raise BadInput(
                f"The stage {stage.name} cannot take over the weights of {earlier.name}: "
                "give both the same model and the same LoRA."
            )
    return configs


def _as_it_will_run(stage: Stage, before: Before | None, folder: RunFolder) -> Stage:
    if stage.is_in_pipeline:
        return ready(stage, before, folder)
    if before is None or "init" in stage.keys or folder.has_begun():
        return stage
    source = before.folder.path.name
    return replace(
        stage, recipe=with_model_of(before.config, source, stage.recipe, stage.overrides)
    )


def _check(
    stage: Stage, folder: RunFolder, site: Site, has_inputs: bool, is_game_checked: bool
) -> tuple[dict[str, Any], object]:
    """One whose inputs are still to be made can only have its config, game and model checked."""
    if stage.kind in FUNCTIONS:
        function = configure_function(stage, folder)[0]
        check_function(function, folder)
        return function.to_values(), None
    config = configure(stage.recipe, stage.overrides, folder).config
    if has_inputs:
        plan = site.plan(config, checkpoint_to_resume(folder, config))
        return plan.config.to_values(), plan.kind_of_weights
    if not isinstance(config, GameTextRun):
        return config.to_values(), None
    with Globals().in_use():
        world = GameSpec.find(config.env, config.rules)
        if not is_game_checked:
            world.require_restoring()
        shapes = trained_shapes(Pupil.of(config, world).outline.model, config.policy)
    return config.to_values(), (shapes, config.policy.lora_alpha)
