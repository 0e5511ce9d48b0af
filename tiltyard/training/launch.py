"""One run in a claimed folder, from its checks to its last words."""

from functools import partial
from typing import Any

from tiltyard.core.errors import Cancelled
from tiltyard.loop.driver import run_loop
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.stopping import StopSignals
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configuring import configure
from tiltyard.training.console import Console
from tiltyard.training.idle_keys import refuse_idle_keys
from tiltyard.training.keys import Keys
from tiltyard.training.recipe import Recipe
from tiltyard.training.resuming import changes_since, checkpoint_to_resume
from tiltyard.training.site import Site
from tiltyard.training.start_up import starting


def launch(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, console: Console, site: Site
) -> dict[str, Any]:
    """Returns the run's status."""
    with starting("Checking the recipe", folder, console):
        best = folder.checkpoints.newest("best")
        plan, changes = _prepare(recipe, overrides, folder, site)
    with site.signals(partial(_stopping, folder, console)) as signals:
        recorder = Recorder(folder, plan, best, console)
        try:
            with folder.naming_disk_faults():
                console.opening(folder, recorder.status, site.local)
                _tell_of_plan(recorder, plan, changes)
                _run(plan, folder, recorder, site, signals)
        except BaseException as error:
            console.clear()
            interrupted = isinstance(error, KeyboardInterrupt)
            recorder.end_after_error(
                "stopped" if interrupted else "failed", str(error) or "interrupted"
            )
            raise
    if recorder.status["state"] == "stopped":
        console.closing(folder, recorder.status)
        raise signals.stopped()
    site.signal = signals.received
    console.closing(folder, recorder.status)
    return recorder.status


def _run(
    plan: Plan, folder: RunFolder, recorder: Recorder, site: Site, signals: StopSignals
) -> None:
    try:
        with site.backend(signals) as backend:
            limit = run_loop(plan, backend, recorder, folder.requests, signals)
    except Cancelled:
        recorder.end("stopped", str(signals.stopped()))
    else:
        recorder.end("finished", f"reached {limit}")


def _stopping(folder: RunFolder, console: Console) -> None:
    folder.hurry()  # `ray job stop` kills 3 s later
    console.stopping()


def _prepare(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, site: Site
) -> tuple[Plan, list[str]]:
    """Writes to the folder only once nothing is left to refuse."""
    configured = configure(recipe, overrides, folder)
    if not (folder.has_begun() or site.is_trial):  # A sweep judges all of its trials together.
        refuse_idle_keys([configured.config], overrides)
    resumed = checkpoint_to_resume(folder, configured.config)
    plan = site.plan(configured.config, resumed)
    if configured.reclaimed and folder.requests.after(0):
        folder.requests.add(dict.fromkeys(configured.reclaimed))
    folder.write_config(plan.config.to_values(), configured.origin())
    for name, text in plan.files.items():
        folder.keep(name, text)
    return plan, changes_since(resumed, plan.config) if resumed else []


def _tell_of_plan(recorder: Recorder, plan: Plan, changes: list[str]) -> None:
    for note in plan.notes:
        recorder.log_event("warning", note)
    _tell_of_resume(recorder, plan, changes)
    if plan.rules:
        recorder.log_event("rules", f"Under the rules of {plan.rules.describe()}.")


def _tell_of_resume(recorder: Recorder, plan: Plan, changes: list[str]) -> None:
    if not plan.state:
        return
    changed = f", with {', '.join(changes)}" if changes else ""
    recorder.log_event("resume", f"Resumed from update {plan.first_update}{changed}.")
    recorder.log_replay_loss()
