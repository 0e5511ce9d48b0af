"""`tiltyard sweep`: reads the arguments and claims the folder, before anything slow is imported."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path
from tiltyard.integrations.tune.results import finish_lost_sweep
from tiltyard.integrations.tune.sweep import Sweep, SweepFolder, SweepOptions
from tiltyard.recipes import shipped_recipes
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approve_own, programs_in_sweep, require_approval
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import copy_out_of_job, is_in_job_folder
from tiltyard.training.console import Console
from tiltyard.training.post_mortem import post_mortem
from tiltyard.training.recipe import find_recipe, read_recipe_source


@dataclass(frozen=True)
class SweepOutcome:
    """How a sweep has ended, for the command line to report."""

    path: Path
    status: dict[str, Any]
    exit_code: int


def sweep(
    recipe: str | None,
    arguments: Sequence[str],
    options: SweepOptions,
    *,
    out: str | None = None,
    resume: bool = False,
) -> SweepOutcome:
    """Start or resume a sweep, and return once it has ended."""
    if recipe is None and not resume:
        raise BadInput("Give a recipe. `tiltyard recipes` lists the shipped ones.")
    if resume and out is None:
        raise BadInput("--resume needs --out DIR, the folder of the sweep to go on with.")
    if resume and out is not None:
        copy_out_of_job(out, marker="sweep.json")
    name = find_recipe(recipe).stem if recipe else ""
    folder = SweepFolder(RunFolder.unused(f"{name}-sweep").path if out is None else out)
    with folder.claim(resume=resume), post_mortem(folder.path, finish_lost_sweep):
        defined = _define(recipe, arguments, options.validated(), folder)
        if is_in_job_folder(out or "runs"):
            print(f"Ray deletes this job's folder, so the sweep is kept in {folder.path}.")
        from tiltyard.integrations.tune.runner import run_sweep  # This imports torch.

        try:
            status, signal = run_sweep(defined, folder, Console(quiet=False))
        finally:
            with suppress(BadInput):  # A damaged trial must not hide how the sweep has ended.
                approve_own(RunFolder(folder.path))  # Its trials may have run on other nodes.
    return SweepOutcome(folder.path, status, 128 + signal if signal else int(not status["best"]))


def _define(
    recipe: str | None, arguments: Sequence[str], options: SweepOptions, folder: SweepFolder
) -> Sweep:
    if folder.has_begun():
        stored = folder.read()
        given = read_recipe_source(recipe)[1] if recipe else None
        if given:  # To give the command again approves what it names.
            with suppress(BadInput):  # It is only a part of the command.
                again = Sweep.new(given, arguments, options, [])
                approvals.remember(programs_in_sweep(asdict(again)))
        require_approval(RunFolder(folder.path))
        extend_import_path(stored.python_path)
        return stored.resumed(given, arguments, options)
    if recipe is None:
        raise BadInput(f"{folder.path} was stopped before it began: give the whole command again.")
    path = find_recipe(recipe)
    beside = [] if path in shipped_recipes().values() else [str(path.parent)]
    return Sweep.new(read_recipe_source(recipe)[1], arguments, options, [*beside, str(Path.cwd())])
