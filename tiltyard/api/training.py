"""`tiltyard.train`: reads the recipe and claims the folder, before anything slow is imported."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltyard.api.console import Console
from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path
from tiltyard.core.runs.folder import RunFolder
from tiltyard.recipes.keys import Keys, Overrides, read_overrides
from tiltyard.recipes.reading import Recipe, find_recipe, read_recipe, with_base
from tiltyard.recipes.shipped import shipped_recipes
from tiltyard.recipes.stages import stage_names


@dataclass(frozen=True)
class Result:
    """A finished run. It stands for its folder wherever a path is taken."""

    path: Path
    updates: int
    steps: int
    seconds: float
    best_return: float | None

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    recipe: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    resume: bool = False,
    quiet: bool = False,
) -> Result:
    """Trains from a shipped recipe's name, a YAML file or a mapping, into the folder `out`.

    A resume needs no recipe.

    Raises `BadInput` for what cannot be used and `RunFailed` when training cannot go on. Ctrl-C
    and SIGTERM save a checkpoint, and then raise a `KeyboardInterrupt`.
    """
    name, parsed = ("run", None) if recipe is None else read_named_recipe(recipe)
    changes = read_overrides(overrides)
    if recipe is None and not resume:
        raise BadInput("Give a recipe. `tiltyard recipes` lists the shipped ones.")
    if resume and out is None:
        raise BadInput("--resume needs --out RUN, the folder of the run to go on with.")
    folder = RunFolder.unused(name) if out is None else RunFolder(out)
    with folder.claim(resume=resume):
        status = _launch(parsed, changes, folder, Console(quiet), local)
    best = status["best"] and status["best"]["mean_return"]
    return Result(folder.path, status["update"], status["steps"], status["seconds"], best)


def _launch(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, console: Console, local: bool
) -> dict[str, Any]:
    from tiltyard.api.launch import Site, launch  # these bring in torch
    from tiltyard.api.staging import launch_stages

    if folder.stage_names():
        origin = folder.read_origin()
        recipe = Recipe(**origin["recipe"]).succeeded_by(recipe)
        overrides = origin["overrides"] | overrides
    if recipe is None or not stage_names(recipe, overrides):
        return launch(recipe, overrides, folder, console, Site(local=local))
    if folder.has_begun() and not folder.stage_names():
        raise BadInput(f"{folder.path} has no stages. Start another run, with init={folder.path}.")
    with ExitStack() as lasting:
        return launch_stages(recipe, overrides, folder, console, Site(local=local, lasting=lasting))


def read_named_recipe(recipe: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[str, Recipe]:
    if isinstance(recipe, Mapping):
        return "run", with_base(read_overrides(recipe), Path.cwd())
    path = find_recipe(recipe)
    if path not in shipped_recipes().values():
        extend_import_path([str(path.parent)])
    return path.stem, read_recipe(path)
