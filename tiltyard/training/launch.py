"""Plans one run in a claimed folder, and runs it to its end."""

from functools import partial
from typing import Any

from tiltyard.core.errors import Cancelled
from tiltyard.loop.driver import run_loop
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.stopping import StopSignals
from tiltyard.policies.registry import find_policy
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configure import changes_since, checkpoint_to_resume, configure
from tiltyard.training.console import Console, show_start_up
from tiltyard.training.recipe import Recipe
from tiltyard.training.site import Site
from tiltyard.workloads.base import refuse_unused_keys


def launch(recipe: Recipe, folder: RunFolder, console: Console, site: Site) -> dict[str, Any]:
    """Train, and return the run's final status."""
    with show_start_up("Checking the recipe", folder, console):
        best = folder.checkpoints.newest("best")
        plan, changes = _plan_and_store(recipe, folder, site)
    with site.signals(partial(_acknowledge_signal, folder, console)) as signals:
        recorder = Recorder(folder, plan, best, console)
        try:
            with folder.naming_disk_faults():
                console.show_training(folder, recorder.status, site.local)
                _record_start(recorder, plan, changes)
                _run(plan, folder, recorder, site, signals)
        except BaseException as error:
            console.clear()
            interrupted = isinstance(error, KeyboardInterrupt)
            recorder.end_after_error(
                "stopped" if interrupted else "failed", str(error) or "interrupted"
            )
            raise
    if recorder.status["state"] == "stopped":
        console.show_end(folder, recorder.status)
        raise signals.stopped()
    site.signal = signals.received
    console.show_end(folder, recorder.status)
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


def _acknowledge_signal(folder: RunFolder, console: Console) -> None:
    folder.hurry()  # `ray job stop` kills the process 3 s later.
    console.acknowledge_signal()


def _plan_and_store(recipe: Recipe, folder: RunFolder, site: Site) -> tuple[Plan, list[str]]:
    """Return the plan and a resume's changes. Nothing is written until nothing can be refused."""
    workload, resolved = configure(recipe, folder)
    if not (folder.has_begun() or site.is_trial):  # A sweep judges all of its trials together.
        refuse_unused_keys([workload], recipe.overrides)
    resumed = checkpoint_to_resume(folder, workload.config)
    plan = site.plan(workload, resumed)

    policy = workload.config.policy
    ranges = {name: policy.range_of(name) for name in find_policy(policy.name).settings()}
    reclaimed = [name for name in ranges if f"policy.{name}" in resolved.newly_overridden]
    if reclaimed and folder.requests.after(0):  # A new override beats an earlier `tiltyard set`.
        folder.requests.add(dict.fromkeys(reclaimed))
    settings = {name: [allowed.low, allowed.high] for name, allowed in ranges.items() if allowed}
    folder.write_config(
        plan.config.to_values(), resolved.recipe.to_origin() | {"settings": settings}
    )
    for name, text in plan.files.items():
        folder.keep(name, text)
    return plan, changes_since(resumed, plan.config) if resumed else []


def _record_start(recorder: Recorder, plan: Plan, changes: list[str]) -> None:
    for note in plan.notes:
        recorder.log_event("warning", note)
    if plan.state:
        changed = f", with {', '.join(changes)}" if changes else ""
        recorder.log_event("resume", f"Resumed from update {plan.first_update}{changed}.")
        recorder.log_replay_loss()
    for kind, message in plan.events:
        recorder.log_event(kind, message)
