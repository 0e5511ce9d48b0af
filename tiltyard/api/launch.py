"""One run in a claimed folder, from its checks to its last words."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.api.configuring import configure, with_origins_of_code
from tiltyard.api.console import Console
from tiltyard.api.resuming import changes_since, checkpoint_to_resume
from tiltyard.cluster.private_ray import connected, names_a_cluster
from tiltyard.core.errors import Cancelled, Stopped
from tiltyard.core.runs.folder import RunFolder
from tiltyard.loop.backend import Backend
from tiltyard.loop.driver import Driver
from tiltyard.loop.local import Globals, LocalBackend
from tiltyard.loop.memory import check_memory
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.stopping import StopSignals
from tiltyard.recipes.reading import Keys, Recipe


def launch(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, console: Console, *, local: bool
) -> dict[str, Any]:
    """Returns the run's status."""
    best = folder.checkpoints.newest("best")
    plan, changes = _prepare(recipe, overrides, folder, local)
    with StopSignals(console.stopping) as signals:
        recorder = Recorder(folder, plan, best, console)
        console.opening(folder, plan.config, local)
        _tell_of_resume(recorder, plan, changes)
        try:
            with _backend(local, signals) as backend:
                limit = Driver(plan, backend, recorder, folder.requests, signals).run()
        except Cancelled:
            stopped = Stopped(signals.received or 0)
            recorder.end("stopped", str(stopped))
            console.closing(folder, recorder.status)
            raise stopped from None
        except BaseException as error:
            console.clear()
            interrupted = isinstance(error, KeyboardInterrupt)
            recorder.end("stopped" if interrupted else "failed", str(error) or "interrupted")
            raise
        recorder.end("finished", f"reached {limit}")
    console.closing(folder, recorder.status)
    return recorder.status


def _prepare(
    recipe: Recipe | None, overrides: Keys, folder: RunFolder, local: bool
) -> tuple[Plan, list[str]]:
    """Writes to the folder only once nothing is left to refuse."""
    configured = configure(recipe, overrides, folder)
    resumed = checkpoint_to_resume(folder, configured.config)
    with Globals().in_use():  # the caller's generators stay as they were
        plan = Plan.make(configured.config, resumed)
    plan = replace(plan, config=with_origins_of_code(plan.config, plan.environment.source))
    check_memory(plan, collectors_here=not local and not names_a_cluster())
    if configured.reclaimed and folder.requests.after(0):
        folder.requests.add(dict.fromkeys(configured.reclaimed))
    folder.write_config(plan.config.to_values(), configured.origin())
    return plan, changes_since(resumed, plan.config) if resumed else []


def _tell_of_resume(recorder: Recorder, plan: Plan, changes: list[str]) -> None:
    if not plan.state:
        return
    changed = f", with {', '.join(changes)}" if changes else ""
    recorder.tell("resume", f"Resumed from update {plan.first_update}{changed}.")
    if plan.state["learner"]["replay"] == {}:
        recorder.tell("note", "The replay was over checkpoint.replay_mb, so it warms up again.")


@contextmanager
def _backend(local: bool, signals: StopSignals) -> Iterator[Backend]:
    if local:
        with closing(LocalBackend(signals)) as backend:
            yield backend
        return
    home = None if names_a_cluster() else str(Path.home())
    with connected():
        from tiltyard.cluster.ray_backend import RayBackend  # after `connected` has imported Ray

        with closing(RayBackend(home)) as ray_backend:
            yield ray_backend
