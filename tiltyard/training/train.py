"""Starts a run, and changes its settings while it is live. Neither imports torch until it must."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, Stopped
from tiltyard.core.options import option
from tiltyard.core.start_up import cache_scope
from tiltyard.loop.callbacks import Callback, find_callbacks
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import require_approval
from tiltyard.runs.approvals import programs_in_origin
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.overwriting import claim_overwriting
from tiltyard.runs.paths import copy_out_of_job, is_in_job_folder
from tiltyard.training.console import Console, show_start_up
from tiltyard.training.data_sources import settled_data
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.post_mortem import post_mortem
from tiltyard.training.recipe import Recipe, RecipeSource, read_recipe_source
from tiltyard.training.settings import read_changes


@dataclass(frozen=True)
class Result:
    """A finished run. It stands for its folder wherever a path is taken."""

    path: Path | str  # text for an s3:// address
    updates: int
    steps: int
    seconds: float
    best_return: float | None

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    recipe: RecipeSource | None = None,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    callbacks: Sequence[Callback | type[Callback] | str] | Callback | None = None,
) -> Result:
    """Train from a shipped recipe's name, a YAML file or a mapping, into the folder `out`.

    `out` may be an s3:// address. A resume needs no recipe. The run does not store `callbacks`.
    With `overwrite`, a run in `out` is replaced once the new one has begun to train.

    It raises `BadInput` for what cannot be used and `RunFailed` when training cannot go on. Ctrl-C
    and SIGTERM save a checkpoint, and then raise a `KeyboardInterrupt`.
    """
    name, given = ("run", Recipe()) if recipe is None else read_recipe_source(recipe)
    given = given.with_overrides(read_overrides(overrides))
    found = find_callbacks(callbacks)
    if resume and overwrite:
        raise BadInput(
            f"{option(resume=True)} goes on with a run, and {option(overwrite=True)} replaces it. "
            "Give only one."
        )
    if recipe is None and not resume:
        raise BadInput("Give a recipe. `tiltyard recipes` lists the shipped ones.")
    if resume and out is None:
        raise BadInput(
            f"{option(resume=True)} needs {option('out')}, the folder of the run to go on with."
        )
    if resume and out is not None:
        copy_out_of_job(out)
    folder, console = RunFolder.unused(name) if out is None else RunFolder(out), Console(quiet)
    with (
        _announcing_upload(folder, console),
        claim_overwriting(folder, given.keys, given.stage_names())
        if overwrite
        else folder.claim(resume=resume),
        post_mortem(folder.location),
        cache_scope(),
        ExitStack() as data_copies,
    ):
        if is_in_job_folder("runs" if out is None else out):
            console.show_job_location(folder)
        approvals.remember(programs_in_origin(given.to_origin()))  # The user has named these.
        if recipe is None:
            given = _stored_recipe(folder, given.overrides)
        status = _launch(given, folder, console, local, found, data_copies)
    best = status["best"] and status["best"]["mean_return"]
    return Result(folder.location, status["update"], status["steps"], status["seconds"], best)


def change_settings(run: str | os.PathLike[str], overrides: Overrides) -> dict[str, object]:
    """Leave a checked change for a live run. The run has stored each range, so no torch loads."""
    folder = RunFolder.existing(run)
    changes = read_changes(folder.read_origin()["settings"], overrides)
    folder.requests.add(changes)
    return changes


@contextmanager
def _announcing_upload(folder: RunFolder, console: Console) -> Iterator[None]:
    try:
        yield
    except Stopped:
        console.show_upload(folder)
        raise
    console.show_upload(folder)


def _launch(
    recipe: Recipe,
    folder: RunFolder,
    console: Console,
    local: bool,
    callbacks: Sequence[object],
    data_copies: ExitStack,
) -> dict[str, Any]:
    with show_start_up("Loading the libraries", folder, console):
        from tiltyard.training.launch import (
            Site,
            launch,  # These bring in torch.
        )
        from tiltyard.training.pipeline import make_pipeline

        recipe = data_copies.enter_context(settled_data(recipe, folder))
    if folder.stage_names():
        require_approval(folder, recipe.overrides)
        if not (stored := Recipe.from_origin(folder.read_origin())).stage_names():
            raise BadInput(f"{folder.location} is a league, which only `tiltyard harden` resumes.")
        recipe = stored.resumed_with(recipe)
    if not recipe.stage_names():
        return launch(recipe, folder, console, Site(local=local, callbacks=callbacks))
    if folder.has_begun() and not folder.stage_names():
        run = folder.location
        raise BadInput(f"{run} has no stages. Start another run, with init={run}.")
    with ExitStack() as lasting:
        site = Site(local=local, lasting=lasting, callbacks=callbacks)
        return make_pipeline(recipe).run(folder, console, site)


def _stored_recipe(folder: RunFolder, overrides: Keys) -> Recipe:
    if not folder.has_begun():
        raise BadInput(f"{folder.location} was stopped before it began: give the recipe again.")
    return replace(Recipe.from_origin(folder.read_origin()), overrides=overrides)
