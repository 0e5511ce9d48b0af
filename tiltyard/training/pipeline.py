"""A recipe with stages. Each stage is an ordinary run in a folder of its own."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import getitem
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput, Stopped, unknown_name
from tiltyard.core.plugins import load_plugin, manifests
from tiltyard.loop.callbacks import find_callbacks
from tiltyard.policies.registry import is_policy
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url
from tiltyard.training.configure import (
    checkpoint_to_resume,
    configure,
    configure_new,
    find_init,
    former_defaults,
    policy_keys,
)
from tiltyard.training.console import Console, show_start_up
from tiltyard.training.data_sources import relocate_kept_data
from tiltyard.training.keys import TEXTS, key_head, merge, nest
from tiltyard.training.launch import Site, launch
from tiltyard.training.recipe import Recipe
from tiltyard.training.stage_status import stage_lines, write_pipeline_status
from tiltyard.workloads.base import InitRun, Workload, find_manifest
from tiltyard.workloads.estimate import Estimate


@dataclass(frozen=True)
class Stage:
    """One stage's name, and its own recipe."""

    name: str
    recipe: Recipe
    has_own_policy: bool = False  # Its name, or a key of its own, has chosen its policy.


@dataclass(frozen=True)
class PreviousStage:
    """The stage that another follows."""

    folder: RunFolder
    config: Mapping[str, Any]  # as it is stored, or will be

    @classmethod
    def at(cls, folder: RunFolder) -> Self:
        """Read a stage that has run, once the programs that it names have been approved."""
        return cls(folder, approved_config(folder.read_config(), folder))


@dataclass(frozen=True)
class CheckedStage:
    """A stage's config as it will be stored, and what its weights will be like."""

    config: dict[str, Any]
    kind_of_weights: object = None  # None where that is unknown, or where it trains none


class Pipeline:
    """Runs a recipe's stages in order, each from the best weights of the one before.

    A workload whose stages hand on more than weights has a subclass, which its manifest names.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.stages = self._split_stages()
        self.names = [stage.name for stage in self.stages]

    def run(
        self, folder: RunFolder, console: Console, site: Site, only: str | None = None
    ) -> dict[str, Any]:
        """Run the stages that are left, or `only` one of them, and return the last one's status."""
        if folder.has_begun():
            stages = (_with_stored_defaults(stage, folder) for stage in self.stages)
            self.stages = [_with_kept_data(stage, folder) for stage in stages]
        first = self._first_to_run(folder) if only is None else self._index_of(only, folder)
        end = len(self.stages) if only is None else first + 1
        with show_start_up("Checking the stages", folder, console):
            configs = self._check_stages(first, end, folder, site)
            shared = self._shared_config(dict(zip(self.names, configs, strict=False)))
        listed = [_as_listed(*pair, folder) for pair in zip(self.stages, configs, strict=False)]
        origin = self.recipe.to_origin() | {"stages": self.names}
        folder.write_config({"stages": listed} | shared, origin)
        try:
            for index in range(first, end):
                write_pipeline_status(folder, "running")
                console.show_stage(self.names, index)
                stage_folder = folder.stage(self.names[index])
                previous = PreviousStage.at(folder.stage(self.names[index - 1])) if index else None
                stage = self._hand_over(self.stages[index], previous, stage_folder)
                status = self._run_stage(stage, stage_folder, console, site)
                if site.signal and index + 1 < len(self.stages):  # It came as the stage ended.
                    raise Stopped(site.signal)
            if end < len(self.stages):
                write_pipeline_status(folder, "stopped", f"{self.names[end]} is next")
            else:
                self._finish(folder, console, site)
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt)
            with suppress(OSError):  # The first error is the cause.
                state = "stopped" if stopped else "failed"
                write_pipeline_status(folder, state, str(error) or "interrupted")
            if stopped:
                console.show_resume_hint(folder)
            raise
        return status

    def workloads(self) -> list[Workload[Any]]:
        """Return each stage's workload as a new run would have it, for a sweep to check."""
        return [configure(stage.recipe, RunFolder(os.devnull))[0] for stage in self.stages]

    def estimates(self, parent: RunFolder) -> list[tuple[Stage, Estimate]]:
        """Return what each stage will need if it runs below `parent`, which is still empty."""
        estimates: list[tuple[Stage, Estimate]] = []
        previous = None
        for stage in self.stages:
            folder = parent.stage(stage.name)
            with _naming_stage(stage):
                stage = self._as_planned(stage, previous, folder)
                estimate = self._estimate_stage(stage, [each for _, each in estimates], folder)
            estimates.append((stage, estimate))
            previous = PreviousStage(folder, estimate.config.to_values())
        self._shared_config({stage.name: each.config.to_values() for stage, each in estimates})
        return estimates

    def _split_stages(self) -> list[Stage]:
        """A common key of `policy` skips the stages whose policy lacks it."""
        stages = [stage_of(self.recipe, name) for name in self.recipe.stage_names()]
        known = [policy_keys(stage.recipe.keys) for stage in stages]
        anywhere = set().union(*known)
        return [
            without_keys(stage, anywhere - own) for stage, own in zip(stages, known, strict=True)
        ]

    def _shared_config(self, configs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Check the keys that belong to the whole run against its stages, and return them."""
        return {}

    def _hand_over(self, stage: Stage, previous: PreviousStage | None, folder: RunFolder) -> Stage:
        """Return the stage with what it takes from the one before, as it is about to run."""
        if previous is None or folder.has_begun() or "init" in stage.recipe.keys:
            return stage
        recipe = stage.recipe.with_overrides({"init": str(previous.folder.location)})
        return Stage(stage.name, recipe)

    def _as_planned(self, stage: Stage, previous: PreviousStage | None, folder: RunFolder) -> Stage:
        """Return the stage with what can be known of the one before, which has not run yet."""
        return stage

    def _run_stage(
        self, stage: Stage, folder: RunFolder, console: Console, site: Site
    ) -> dict[str, Any]:
        with folder.claim(resume=folder.has_begun()):
            return launch(stage.recipe, folder, console, site)

    def _finish(self, folder: RunFolder, console: Console, site: Site) -> None:
        console.show_summary(folder, stage_lines(write_pipeline_status(folder, "finished")))

    def _estimate_stage(
        self, stage: Stage, earlier: Sequence[Estimate], folder: RunFolder
    ) -> Estimate:
        return estimate_run(stage.recipe, folder, earlier)

    def _check_stage(
        self, index: int, first: int, previous: PreviousStage | None, folder: RunFolder, site: Site
    ) -> CheckedStage:
        """Plan the stage at `index`, in a run that goes on from the stage at `first`."""
        recipe = self.stages[index].recipe
        if previous is None or folder.has_begun() or "init" in recipe.keys:
            return check_run(configure(recipe, folder)[0], folder, site)
        init = InitRun(previous.config, previous.folder.path.name)
        return check_run(configure_new(recipe, init), folder, site)

    def _takes_weights(self, stage: Stage, earlier: Stage) -> bool:
        return "init" not in stage.recipe.keys

    def _check_stages(
        self, first: int, end: int, parent: RunFolder, site: Site
    ) -> list[dict[str, Any]]:
        """Return the stages' configs. A later stage's faults are refused before any starts."""
        folders = [parent.stage(name) for name in self.names]
        checked = [CheckedStage(folder.read_config()) for folder in folders[:first]]
        for index in range(first, end):
            previous = PreviousStage(folders[index - 1], checked[-1].config) if index else None
            with _naming_stage(self.stages[index]):
                checked.append(self._check_stage(index, first, previous, folders[index], site))
        weights = zip(self.stages, (each.kind_of_weights for each in checked), strict=False)
        for (earlier, had), (stage, needs) in pairwise(weights):
            if had and needs and had != needs and self._takes_weights(stage, earlier):
                raise BadInput(
                    f"The stage {stage.name} cannot take over the weights of {earlier.name}: "
                    "give both the same model and the same LoRA."
                )
        return [each.config for each in checked]

    def _index_of(self, name: str, folder: RunFolder) -> int:
        if name not in self.names:
            raise unknown_name("stage", name, self.names)
        for earlier in self.names[: self.names.index(name)]:
            if folder.stage(earlier).read_status().get("state") != "finished":
                raise BadInput(f"The stage {name} follows {earlier}, which has not finished.")
        return self.names.index(name)

    def _first_to_run(self, folder: RunFolder) -> int:
        """A resume takes up the last stage that has begun, unless that has nothing more to do."""
        begun = [name for name in folder.stage_names() if folder.stage(name).has_begun()]
        if not begun:
            return 0
        if self.names[: len(begun)] != begun:
            raise BadInput(
                f"A resume cannot change the stages that have begun: {', '.join(begun)}."
            )
        stored, overrides = folder.read_origin()["overrides"], self.recipe.overrides
        is_finished = folder.stage(begun[-1]).read_status().get("state") == "finished"
        first = min(len(begun) - (not (is_finished and stored == overrides)), len(self.names) - 1)
        for key in (key for key, value in overrides.items() if (key, value) not in stored.items()):
            users = [index for index, stage in enumerate(self.stages) if self._uses(stage, key)]
            if users and users[-1] < first:
                raise BadInput(
                    f"{key} is for the stage {self.names[users[-1]]}, and this run has gone past "
                    "it. Start another run."
                )
        return first

    def _uses(self, stage: Stage, key: str) -> bool:
        return key.removeprefix(f"stages.{stage.name}.") in stage.recipe.overrides


def make_pipeline(recipe: Recipe) -> Pipeline:
    """Return the pipeline for a recipe with stages: its workload's own, or else the plain one."""
    names = recipe.stage_names()
    listed = {*names, *recipe.listed_stages()}
    owners = [manifest for manifest in manifests() if listed & set(manifest.stages)] or [
        find_manifest(nest(stage_of(recipe, name).recipe.keys))[0] for name in names
    ]
    maker = next((manifest.pipeline for manifest in owners if manifest.pipeline), None)
    pipeline: Pipeline = load_plugin(maker)(recipe) if maker else Pipeline(recipe)
    return pipeline


def stage_of(recipe: Recipe, name: str) -> Stage:
    """Return one stage of a recipe. A stage that is named after a policy runs that policy."""
    own = recipe.for_stage(name)
    policy = recipe.keys.get(f"stages.{name}.policy.name") or (name if is_policy(name) else None)
    if not policy:
        return Stage(name, own)
    if own.overrides.get("policy.name", policy) != policy:
        raise BadInput(f"Each stage has its own policy: give stages.{name}.policy.name.")
    return Stage(name, replace(own, own=own.own | {"policy.name": policy}), has_own_policy=True)


def without_keys(stage: Stage, unwanted: set[str]) -> Stage:
    """Return the stage without the `unwanted` keys, or any part of their values."""
    return Stage(stage.name, stage.recipe.without(lambda key: key_head(key) in unwanted))


def check_run(workload: Workload[Any], folder: RunFolder, site: Site) -> CheckedStage:
    """Plan a stage whose inputs exist, without starting it."""
    plan = site.plan(workload, checkpoint_to_resume(folder, workload.config))
    return CheckedStage(plan.config.to_values(), plan.kind_of_weights)


def estimate_run(recipe: Recipe, folder: RunFolder, earlier: Sequence[Estimate] = ()) -> Estimate:
    """Return what a new run in `folder` will need."""
    init = str(recipe.keys.get("init") or "")
    # An earlier stage's weights are still to be made, and those on S3 would take credentials.
    reads_init = not (Path(init).parent == folder.path.parent or is_url(init))
    workload = configure_new(recipe, find_init(recipe.keys) if reads_init else None)
    find_callbacks(workload.config.callbacks)  # A job needs the folders that they come from.
    return workload.estimate(earlier, reads_init=reads_init)


@contextmanager
def _naming_stage(stage: Stage) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"In the stage {stage.name}: {error}") from None


def _with_stored_defaults(stage: Stage, parent: RunFolder) -> Stage:
    """Give a stage that is still to begin the policy's numbers and the prompts that its run listed.

    A release may have changed their defaults since. Keys that a recipe gives or gave are left out.
    """
    listed = (one for one in parent.read_config().get("stages", ()) if one["name"] == stage.name)
    stored = merge(next(listed, {}))
    same_policy = stored.get("policy.name") == stage.recipe.keys.get("policy.name")
    if not (stored and same_policy) or parent.stage(stage.name).has_begun():
        return stage
    earlier = Recipe.from_origin(parent.read_origin()).for_stage(stage.name)
    given = set(map(key_head, earlier.keys | stage.recipe.keys))
    defaults = {
        key: value
        for key, value in stored.items()
        if key not in given and (key in TEXTS or _is_policy_number(key, value))
    }
    former = former_defaults(stored | stage.recipe.keys, stage.recipe.keys)
    return replace(stage, recipe=stage.recipe.with_defaults(former | defaults))


def _with_kept_data(stage: Stage, parent: RunFolder) -> Stage:
    recipe = stage.recipe.map_layers(lambda keys: relocate_kept_data(keys, parent))
    return replace(stage, recipe=recipe)


def _is_policy_number(key: str, value: object) -> bool:
    return key.rpartition(".")[0] == "policy" and isinstance(value, int | float)


def _as_listed(stage: Stage, config: dict[str, Any], parent: RunFolder) -> dict[str, Any]:
    """Return a stage's config for the whole run's, without the paths of earlier stages."""
    within = f"{str(parent.location).partition('?')[0]}/"
    handed_over = {key for key, value in merge(config).items() if str(value).startswith(within)}
    kept = copy.deepcopy(config)
    for key in handed_over | ({"init"} - stage.recipe.keys.keys()):
        *route, last = key.split(".")
        reduce(getitem, route, kept).pop(last, None)
    return {"name": stage.name} | kept
