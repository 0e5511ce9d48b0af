"""A run with stages: each is an ordinary run in a folder of its own, begun from the last."""

import copy
from contextlib import suppress
from dataclasses import asdict
from functools import reduce
from operator import getitem
from typing import Any

from tiltyard.core.errors import BadInput, Stopped, unknown_name
from tiltyard.monsters.pipeline.hand_over import Before, ready
from tiltyard.monsters.pipeline.stages import Pipeline
from tiltyard.monsters.pipeline.teaching import launch_function
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, merge
from tiltyard.training.launch import launch
from tiltyard.training.recipe import Recipe
from tiltyard.training.site import Site
from tiltyard.training.stage_checks import checked
from tiltyard.training.stage_keys import FUNCTIONS, stages_of
from tiltyard.training.stage_status import publish
from tiltyard.training.stages import Stage
from tiltyard.training.start_up import starting


def launch_stages(
    recipe: Recipe,
    overrides: Keys,
    folder: RunFolder,
    console: Console,
    site: Site,
    only: str | None = None,
) -> dict[str, Any]:
    """Returns the last stage's status. With `only`, the other stages run on other machines."""
    stages = stages_of(recipe, overrides)
    names = [stage.name for stage in stages]
    if only is None:
        first, end = _first_to_run(names, overrides, folder), len(stages)
        _refuse_what_is_too_late(stages, first, overrides, folder)
    else:
        first = _place_of(only, names, folder)
        end = first + 1
    with starting("Checking the stages", folder, console):
        configs = checked(stages[:end], first, folder, site)
        pipeline = Pipeline(recipe, overrides, stages) if stages[0].is_in_pipeline else None
        if pipeline:
            pipeline.check(dict(zip(names, configs, strict=False)))
    listed = [_as_listed(*pair, folder) for pair in zip(stages, configs, strict=False)]
    origin = {"recipe": asdict(recipe), "overrides": overrides, "stages": names}
    folder.write_config({"stages": listed} | (pipeline.to_values() if pipeline else {}), origin)
    try:
        for place in range(first, end):
            publish(folder, "running")
            console.stage(names, place)
            own = folder.stage(names[place])
            before = Before.at(folder.stage(names[place - 1])) if place else None
            stage = ready(stages[place], before, own)
            if pipeline and not own.has_begun():
                stage = pipeline.started(stage, console)
            status = _launch(stage, own, console, site)
            if pipeline:
                pipeline.keep_family(stage.name, own, console)
            if site.signal and place + 1 < len(stages):  # it came as the stage was ending
                raise Stopped(site.signal)
        if end < len(stages):
            publish(folder, "stopped", f"{names[end]} is next")
            return status
        others = pipeline.others(folder, console, site) if pipeline and not site.signal else []
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt)
        with suppress(OSError):  # The first error is the cause.
            publish(folder, "stopped" if stopped else "failed", str(error) or "interrupted")
        if stopped:
            console.how_to_resume(folder)
        raise
    console.overview(folder, publish(folder, "finished", others=others))
    return status


def _place_of(name: str, names: list[str], folder: RunFolder) -> int:
    if name not in names:
        raise unknown_name("stage", name, names)
    for earlier in names[: names.index(name)]:
        if folder.stage(earlier).read_status().get("state") != "finished":
            raise BadInput(f"The stage {name} follows {earlier}, which has not finished.")
    return names.index(name)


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


def _refuse_what_is_too_late(
    stages: list[Stage], first: int, overrides: Keys, folder: RunFolder
) -> None:
    """A resume's key for none but the stages that are behind it."""
    earlier = folder.read_origin()["overrides"] if first else overrides
    for key in (key for key, one in overrides.items() if (key, one) not in earlier.items()):
        takers = [place for place, stage in enumerate(stages) if _uses(stage, key)]
        if takers and takers[-1] < first:
            raise BadInput(
                f"{key} is for the stage {stages[takers[-1]].name}, and this run has gone past "
                "it. Start another run."
            )


def _uses(stage: Stage, key: str) -> bool:
    own = key.removeprefix(f"stages.{stage.name}.")
    return own in stage.overrides and (stage.kind != "curate" or own.startswith("curate."))


def _as_listed(stage: Stage, config: dict[str, Any], parent: RunFolder) -> dict[str, Any]:
    """Without what only says where the stages before lie."""
    within = f"{str(parent.location).partition('?')[0]}/"
    is_handed = {key for key, one in merge(config).items() if str(one).startswith(within)}
    kept = copy.deepcopy(config)
    for *route, last in (key.split(".") for key in is_handed | ({"init"} - stage.keys.keys())):
        reduce(getitem, route, kept).pop(last, None)
    return {"name": stage.name} | kept


def _launch(stage: Stage, folder: RunFolder, console: Console, site: Site) -> dict[str, Any]:
    with folder.claim(resume=folder.has_begun()):
        if stage.kind in FUNCTIONS:
            return launch_function(stage, folder, console, site)
        return launch(stage.recipe, stage.overrides, folder, console, site)
