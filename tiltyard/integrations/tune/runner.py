"""Runs a sweep in a claimed folder, from its validation to its ranking."""

import random
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.cluster.private_ray import connected, has_user_cluster
from tiltyard.core.errors import BadInput, Cancelled, RayDied, count_noun
from tiltyard.integrations.tune.results import SweepProgress, metric_history
from tiltyard.integrations.tune.search_space import LISTS, SearchSpace
from tiltyard.integrations.tune.sweep import Sweep, SweepFolder
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.integrations.tune.validation import (
    mutable_space,
    steps_between_reports,
    validate_sweep,
)
from tiltyard.loop.stopping import StopSignals
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys
from tiltyard.training.post_mortem import leave_cause


def run_sweep(sweep: Sweep, folder: SweepFolder, console: Console) -> tuple[dict[str, Any], int]:
    """Run the remaining trials. Return the status, and the signal that stopped them or else 0."""
    home = None if has_user_cluster() else str(Path.home())
    # This comes before the validation, whose imports each trial will make for itself.
    template = TrialTemplate.capture(sweep.recipe, sweep.overrides, home)
    sweep, plan = validate_sweep(sweep, is_new=not folder.has_begun())
    progress = SweepProgress(sweep, folder, console)
    for note in plan.notes:
        progress.warn(note)
    console.log_event("note", _opening_message(sweep, len(progress.remaining())))
    with StopSignals(console.acknowledge_signal) as signals:
        try:
            if progress.remaining():
                scheduler = partial(_scheduler, sweep, folder, steps_between_reports(plan.config))
                _run_trials(sweep, template, folder, progress, signals, scheduler)
        except BaseException as error:
            if folder.has_begun():
                state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
                with suppress(OSError):  # The first error is the cause.
                    progress.publish(state, str(error) or "interrupted")
            raise
        if signals.received and progress.remaining():
            return progress.publish("stopped", str(signals.stopped())), signals.received
        if not progress.has_best_trial():
            return progress.publish("failed", f"no trial ended well with a {sweep.metric}"), 0
        if sweep.scheduler == "pbt" and not progress.has_mutated():
            progress.warn("PBT has changed no trial. Give them longer, or a shorter --interval.")
        return progress.publish("finished"), 0


def _opening_message(sweep: Sweep, remaining: int) -> str:
    total = len(sweep.trials)
    trials = count_noun(total, "trial") if remaining == total else f"{remaining} of {total} trials"
    scheduling = {
        "asha": "ASHA first compares them at {:,} steps.",
        "pbt": "PBT compares them every {:,} steps.",
    }.get(sweep.scheduler, "")
    aim = f"the {'highest' if sweep.mode == 'max' else 'lowest'} {sweep.metric}"
    return f"Sweeping {trials} for {aim}. {scheduling.format(sweep.interval)}".strip()


def _run_trials(
    sweep: Sweep,
    template: TrialTemplate,
    folder: SweepFolder,
    progress: SweepProgress,
    signals: StopSignals,
    make_scheduler: Callable[[], Any],
) -> None:
    is_private = not has_user_cluster()
    with ExitStack() as stack:
        try:
            with signals.at_once():
                stack.enter_context(connected())
        except Cancelled:
            raise signals.stopped() from None
        from tiltyard.cluster.health import RayMonitor  # `connected` has imported Ray.
        from tiltyard.integrations.tune.tuner import SweepMonitor, SweepTuner

        experiment = SweepTuner(template, progress.remaining(), folder.path, sweep.metric)
        if shortage := experiment.shortage():
            if is_private:
                raise BadInput(f"{shortage}.")
            progress.warn(f"{shortage}. It waits for the autoscaler to add more.")
        progress.begin()
        monitor = SweepMonitor(health := RayMonitor(leave_cause))
        with health.running():
            experiment.run(
                make_scheduler(), progress, lambda: monitor.should_stop(signals.requested())
            )
        if health.failure and not signals.requested():
            raise RayDied(health.failure)


def _scheduler(sweep: Sweep, folder: SweepFolder, report_steps: int) -> Any:
    from tiltyard.integrations.tune.tuner import ResumableASHA, pbt_scheduler

    if sweep.interval is None:
        return None
    if sweep.scheduler == "asha":
        histories = {
            name: metric_history(folder.trial(name), sweep.metric) for name in sweep.trials
        }
        return ResumableASHA(sweep.mode, sweep.interval, histories, sweep.ended)
    space, rng = mutable_space(sweep), random.Random()
    mutations = {
        key: dimension.values if dimension.kind in LISTS else partial(dimension.sample, rng)
        for key, dimension in space.items()
    }
    # This picks the nearest result, since Tune would skip one that falls a few steps short.
    interval = max(1, sweep.interval - report_steps // 2)
    return pbt_scheduler(sweep.mode, interval, mutations, partial(_clip, space))


def _clip(space: SearchSpace, values: Keys) -> Keys:
    return values | {key: dimension.clip(values[key]) for key, dimension in space.items()}
