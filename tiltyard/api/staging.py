"""A run with stages: each is an ordinary run in a folder of its own, begun from the last."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from tiltyard.api.configuring import configure, stages_of
from tiltyard.api.console import Console
from tiltyard.api.launch import launch
from tiltyard.api.resuming import checkpoint_to_resume
from tiltyard.api.site import Site
from tiltyard.api.stage_status import publish
from tiltyard.core.errors import BadInput, Stopped
from tiltyard.core.runs.folder import RunFolder
from tiltyard.recipes.keys import Keys
from tiltyard.recipes.reading import Recipe
from tiltyard.recipes.stages import Stage


def launch_stages(
    recipe: Recipe, overrides: Keys, folder: RunFolder, console: Console, site: Site
) -> dict[str, Any]:
    """Returns the last stage's status."""
    stages = stages_of(recipe, overrides)
    names = [stage.name for stage in stages]
    first = _first_to_run(names, overrides, folder)
    configs = [folder.stage(name).read_config() for name in names[:first]]
    configs += _checked(stages[first:], folder, site)
    origin = {"recipe": asdict(recipe), "overrides": overrides, "stages": names}
    folder.write_config({"stages": list(map(_as_listed, stages, configs))}, origin)
    try:
        for place in range(first, len(stages)):
            publish(folder, "running")
            console.stage(names, place)
            before = names[place - 1] if place else None
            status = _launch(stages[place], before, folder, console, site)
            if site.signal and place + 1 < len(stages):  # it came as the stage was ending
                raise Stopped(site.signal)
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt)
        publish(folder, "stopped" if stopped else "failed", str(error) or "interrupted")
        if stopped:
            console.how_to_resume(folder)
        raise
    console.overview(folder, publish(folder, "finished"))
    return status


def _first_to_run(names: list[str], overrides: Keys, folder: RunFolder) -> int:
    """A resume takes up the last stage that has begun, unless that has nothing more to do."""
    begun = [name for name in folder.stage_names() if folder.stage(name).has_begun()]
    if not begun:
        return 0
    if names[: len(begun)] != begun:
        raise BadInput(f"A resume cannot change the stages that have begun: {', '.join(begun)}.")
    is_finished = folder.stage(begun[-1]).read_status().get("state") == "finished"
    is_done = is_finished and folder.read_origin()["overrides"] == overrides
    return min(len(begun) - (not is_done), len(names) - 1)


def _as_listed(stage: Stage, config: dict[str, Any]) -> dict[str, Any]:
    """Without the `init` that only says where the stage before lies."""
    kept = {key: value for key, value in config.items() if key != "init" or key in stage.keys}
    return {"name": stage.name} | kept


def _checked(stages: Sequence[Stage], parent: RunFolder, site: Site) -> list[dict[str, Any]]:
    """Their configs. What a later stage would refuse is refused before the first one starts."""
    found = []
    for stage in stages:
        folder = parent.stage(stage.name)
        try:
            config = configure(stage.recipe, stage.overrides, folder).config
            resumed = checkpoint_to_resume(folder, config)
            plan = site.plan(config, resumed)
        except BadInput as error:
            raise BadInput(f"In the stage {stage.name}: {error}") from None
        found.append((stage, plan.kind_of_weights, plan.config.to_values()))
    for (before, had, _), (stage, needs, _) in pairwise(found):
        if had != needs and "init" not in stage.keys:
            raise BadInput(
                f"The stage {stage.name} cannot take over the weights of {before.name}: "
                "give both the same model and the same LoRA."
            )
    return [config for *_, config in found]


def _launch(
    stage: Stage, after: str | None, parent: RunFolder, console: Console, site: Site
) -> dict[str, Any]:
    folder, overrides = parent.stage(stage.name), stage.overrides
    if after and "init" not in stage.keys and not folder.has_begun():
        overrides = overrides | {"init": str(parent.stage(after).location)}
    with folder.claim(resume=folder.has_begun()):
        return launch(stage.recipe, overrides, folder, console, site)
