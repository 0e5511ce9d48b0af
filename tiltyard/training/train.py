"""`tiltyard.train`: reads the recipe and claims the folder, before anything slow is imported."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, Stopped
from tiltyard.core.references import extend_import_path
from tiltyard.core.scoped_cache import cache_scope
from tiltyard.recipes.shipped import shipped_recipes
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import require_approval
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import copy_out_of_job, is_in_job_folder
from tiltyard.runs.programs import programs_in_origin
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.post_mortem import post_mortem
from tiltyard.training.recipe import Recipe, find_recipe, read_recipe, with_base
from tiltyard.training.stages import stage_names
from tiltyard.training.start_up import starting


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
    recipe: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    resume: bool = False,
    quiet: bool = False,
) -> Result:
    """Trains from a shipped recipe's name, a YAML file or a mapping, into the folder `out`.

    That may be an s3:// address. A resume needs no recipe.

    Raises `BadInput` for what cannot be used and `RunFailed` when training cannot go on. Ctrl-C
    and SIGTERM save a checkpoint, and then raise a `KeyboardInterrupt`.
    """
    name, parsed = ("run", None) if recipe is None else read_named_recipe(recipe)
    changes = read_overrides(overrides)
    if recipe is None and not resume:
        raise BadInput("Give a recipe. `tiltyard recipes` lists the shipped ones.")
    if resume and out is None:
        raise BadInput("--resume needs --out RUN, the folder of the run to go on with.")
    if resume and out is not None:
        copy_out_of_job(out)
    folder, console = RunFolder.unused(name) if out is None else RunFolder(out), Console(quiet)
    with (
        _telling_of_upload(folder, console),
        folder.claim(resume=resume),
        post_mortem(folder.location),
        cache_scope(),
    ):
        if is_in_job_folder("runs" if out is None else out):
            console.kept_from_job(folder)
        status = _launch(parsed, changes, folder, console, local)
    best = status["best"] and status["best"]["mean_return"]
    return Result(folder.location, status["update"], status["steps"], status["seconds"], best)


@contextmanager
def _telling_of_upload(folder: RunFolder, console: Console) -> Iterator[None]:
    try:
        yield
    except Stopped:
        console.uploaded(folder)
        raise
    console.uploaded(folder)


def _launch(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, console: Console, local: bool
) -> dict[str, Any]:
    with starting("Loading the libraries", folder, console):
        from tiltyard.training.launch import launch  # these bring in torch
        from tiltyard.training.site import Site
        from tiltyard.training.staging import launch_stages

    given = {"recipe": asdict(recipe or Recipe()), "overrides": overrides}
    approvals.remember(programs_in_origin(given))
    if folder.stage_names():
        require_approval(folder, overrides)
        origin = folder.read_origin()
        recipe = Recipe(**origin["recipe"]).succeeded_by(recipe)
        overrides = origin["overrides"] | overrides
    if recipe is None or not stage_names(recipe, overrides):
        return launch(recipe, overrides, folder, console, Site(local=local))
    if folder.has_begun() and not folder.stage_names():
        run = folder.location
        raise BadInput(f"{run} has no stages. Start another run, with init={run}.")
    with ExitStack() as lasting:
        return launch_stages(recipe, overrides, folder, console, Site(local=local, lasting=lasting))


def read_named_recipe(recipe: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[str, Recipe]:
    if isinstance(recipe, Mapping):
        return "run", with_base(read_overrides(recipe), Path.cwd())
    path = find_recipe(recipe)
    if path not in shipped_recipes().values():
        extend_import_path([str(path.parent)])
    return path.stem, read_recipe(path)
