"""Plans one run in a claimed folder, places its roles, and runs it to its end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tiltyard.cluster.private_ray import connected, has_user_cluster
from tiltyard.core.errors import Cancelled
from tiltyard.loop.backend import Backend
from tiltyard.loop.callbacks import Callbacks, build_callbacks, find_callbacks
from tiltyard.loop.config import RunConfig
from tiltyard.loop.driver import run_loop
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.plan import Plan
from tiltyard.loop.recorder import Recorder
from tiltyard.loop.stopping import StopSignals
from tiltyard.policies.gpu import GPU
from tiltyard.policies.registry import policy_of
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.trackers.tracking import Tracking, require_trackers
from tiltyard.training.configure import ResolvedKeys, changes_since, checkpoint_to_resume, configure
from tiltyard.training.console import Console, show_start_up
from tiltyard.training.post_mortem import leave_cause
from tiltyard.training.recipe import Recipe
from tiltyard.training.settings import read_changes
from tiltyard.workloads.base import Machine, Workload, make_plan, refuse_unused_keys


class Site:
    """The place of a run's roles: this process, a private Ray, or the user's cluster.

    Given `lasting`, Ray stays up for later stages until that closes. Each run here has the
    `callbacks`, before those that its config names.
    """

    is_trial = False

    def __init__(
        self, *, local: bool, lasting: ExitStack | None = None, callbacks: Sequence[object] = ()
    ) -> None:
        self.local = local
        self.callbacks = callbacks
        self.signal: int | None = None  # that came too late to stop the last run
        self.has_collectors_here = not local and not has_user_cluster()
        self._lasting = lasting

    def signals(self, acknowledge: Callable[[], None]) -> StopSignals:
        """Return what tells the run to stop."""
        return StopSignals(acknowledge)

    def draft(self, workload: Workload[Any], resumed: Checkpoint | None = None) -> Plan:
        """Plan a run for this site, without asking whether its roles have room."""
        check_observers(workload.config)
        may_have_gpus = not self.has_collectors_here or torch.cuda.is_available()
        probe_gpu = self._measure_gpu if may_have_gpus and not self.local else None
        return make_plan(workload, resumed, Machine(self.has_collectors_here, probe_gpu))

    def plan(self, workload: Workload[Any], resumed: Checkpoint | None) -> Plan:
        """Plan a run, and refuse now what there is no room for, so that no run is left behind."""
        plan, config = self.draft(workload, resumed), workload.config
        lacks_gpus = plan.device == "cuda" and config.learner.count > torch.cuda.device_count()
        if config.collect.reserved or lacks_gpus:
            with self.backend(StopSignals()) as backend:
                backend.check_room(plan.roles())
        return plan

    def _measure_gpu(self, share: float) -> GPU:
        with self.backend(StopSignals()):
            from tiltyard.cluster.ray_backend import measure_gpu

            return measure_gpu(share)

    @contextmanager
    def backend(self, signals: StopSignals) -> Iterator[Backend]:
        """Open the local back end or the Ray one, starting a private Ray if need be."""
        with ExitStack() as stack:
            if self.local:
                yield stack.enter_context(closing(LocalBackend(signals)))
                return
            with signals.at_once():
                (self._lasting or stack).enter_context(connected())
            from tiltyard.cluster.ray_backend import RayBackend  # `connected` has imported Ray

            home = str(Path.home()) if self.has_collectors_here else None
            yield stack.enter_context(closing(RayBackend(home, leave_cause)))


def check_observers(config: RunConfig) -> None:
    """Import the config's callbacks, and refuse one that is none or a tracker that is missing."""
    find_callbacks(config.callbacks)
    require_trackers(config.track)


def launch(recipe: Recipe, folder: RunFolder, console: Console, site: Site) -> dict[str, Any]:
    """Train, and return the run's final status."""
    with show_start_up("Checking the recipe", folder, console):
        best = folder.checkpoints.newest("best")
        plan, resolved, resumed = _plan(recipe, folder, site)
        built = build_callbacks([*site.callbacks, *plan.config.callbacks])
        tracking = Tracking(folder, plan.config.track)  # A callback may have opened a tracked run.
        _store(plan, resolved, folder)  # Nothing is written until nothing can be refused.
        changes = changes_since(resumed, plan.config, resolved.keys) if resumed else []
    with site.signals(partial(_acknowledge_signal, folder, console)) as signals, ExitStack() as end:
        recorder = Recorder(folder, plan, best, console, tracking)
        callbacks = Callbacks(built, recorder, partial(read_changes, _setting_ranges(plan)))
        end.callback(recorder.end_tracking, signals.requested)
        end.callback(callbacks.close, partial(console.log_event, "warning"))
        try:
            with folder.naming_disk_faults():
                console.show_training(folder, plan, site.local)
                _record_start(recorder, plan, changes)
                _run(plan, recorder, callbacks, site, signals)
        except BaseException as error:
            console.clear()
            state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
            recorder.end_after_error(state, str(error) or "interrupted")
            raise
    console.show_end(folder, recorder.status)
    if recorder.status["state"] == "stopped":
        raise signals.stopped()
    site.signal = signals.received
    return recorder.status


def _run(
    plan: Plan, recorder: Recorder, callbacks: Callbacks, site: Site, signals: StopSignals
) -> None:
    try:
        with plan.in_use(), site.backend(signals) as backend:
            ending = "finished", f"reached {run_loop(plan, backend, recorder, callbacks, signals)}"
    except Cancelled:
        ending = "stopped", str(signals.stopped())
    callbacks.check()  # One may have raised as the run was being saved.
    recorder.end(*ending)
    callbacks.on_end()
    callbacks.check()


def _acknowledge_signal(folder: RunFolder, console: Console) -> None:
    folder.storage.hurry()  # `ray job stop` kills the process 3 s later.
    console.acknowledge_signal()


def _plan(
    recipe: Recipe, folder: RunFolder, site: Site
) -> tuple[Plan, ResolvedKeys, Checkpoint | None]:
    """Return the plan, the keys that it came from, and the checkpoint that it resumes."""
    workload, resolved = configure(recipe, folder)
    if not (folder.has_begun() or site.is_trial):  # A sweep judges all of its trials together.
        refuse_unused_keys([workload], recipe.overrides)
    resumed = checkpoint_to_resume(folder, workload.config)
    return site.plan(workload, resumed), resolved, resumed


def _setting_ranges(plan: Plan) -> dict[str, list[float | None]]:
    policy = plan.config.policy
    ranges = {name: policy.range_of(name) for name in policy_of(policy).settings()}
    return {name: [allowed.low, allowed.high] for name, allowed in ranges.items() if allowed}


def _store(plan: Plan, resolved: ResolvedKeys, folder: RunFolder) -> None:
    names = policy_of(plan.config.policy).settings()
    reclaimed = [name for name in names if f"policy.{name}" in resolved.newly_overridden]
    was_steered = plan.state.get("command", {}).get("requested") or folder.requests.after(0)
    if reclaimed and was_steered:  # A new override beats an earlier `tiltyard set` or `run.set`.
        folder.requests.add(dict.fromkeys(reclaimed))
    settings = _setting_ranges(plan)
    folder.write_config(
        plan.config.to_values(), resolved.recipe.to_origin() | {"settings": settings}
    )
    for name, text in plan.files.items():
        folder.keep(name, text)


def _record_start(recorder: Recorder, plan: Plan, changes: list[str]) -> None:
    for note in plan.notes:
        recorder.log_event("warning", note)
    if plan.state:
        changed = f", with {', '.join(changes)}" if changes else ""
        recorder.log_event("resume", f"Resumed from update {plan.first_update}{changed}.")
        recorder.log_replay_loss()
    for kind, message in plan.events:
        recorder.log_event(kind, message)
