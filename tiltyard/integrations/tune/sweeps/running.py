"""A sweep in a claimed folder, from its checks to its ranking."""

import random
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.cluster.private_ray import connected, has_user_cluster
from tiltyard.core.errors import BadInput, Cancelled, RayDied
from tiltyard.integrations.tune.sweeps.checks import checked, steered, steps_between_reports
from tiltyard.integrations.tune.sweeps.definition import Sweep
from tiltyard.integrations.tune.sweeps.folder import SweepFolder
from tiltyard.integrations.tune.sweeps.ledger import Ledger
from tiltyard.integrations.tune.sweeps.space import LISTS, Space
from tiltyard.integrations.tune.sweeps.standings import history
from tiltyard.integrations.tune.trials.template import TrialTemplate
from tiltyard.loop.stopping import StopSignals
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys
from tiltyard.training.post_mortem import leave_cause


def run_sweep(sweep: Sweep, folder: SweepFolder, console: Console) -> tuple[dict[str, Any], int]:
    """Returns the sweep's status, and the signal that stopped it or else 0."""
    home = None if has_user_cluster() else str(Path.home())
    # Before the checks, whose imports each trial will make for itself.
    template = TrialTemplate.here(sweep.recipe, sweep.overrides, home)
    sweep, plan = checked(sweep, is_new=not folder.has_begun())
    ledger = Ledger(sweep, folder, console)
    for note in plan.notes:
        ledger.warn(note)
    console.tell("note", _opening(sweep, len(ledger.left())))
    with StopSignals(console.stopping) as signals:
        try:
            if ledger.left():
                scheduler = partial(_scheduler, sweep, folder, steps_between_reports(plan.config))
                _run_trials(sweep, template, folder, ledger, signals, scheduler)
        except BaseException as error:
            if folder.has_begun():
                stopped = isinstance(error, KeyboardInterrupt)
                with suppress(OSError):  # The first error is the cause.
                    ledger.publish("stopped" if stopped else "failed", str(error) or "interrupted")
            raise
        if signals.received and ledger.left():
            return ledger.publish("stopped", str(signals.stopped())), signals.received
        if not ledger.has_a_winner():
            return ledger.publish("failed", f"no trial ended well with a {sweep.metric}"), 0
        if sweep.scheduler == "pbt" and not ledger.has_steered():
            ledger.warn("PBT has changed no trial. Give them longer, or a shorter --interval.")
        return ledger.publish("finished"), 0


def _opening(sweep: Sweep, left: int) -> str:
    total = len(sweep.trials)
    trials = f"{total} trial{'s' * (total > 1)}" if left == total else f"{left} of {total} trials"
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
    ledger: Ledger,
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
        from tiltyard.cluster.health import RayMonitor  # `connected` has imported Ray
        from tiltyard.integrations.tune.sweep_watch import SweepWatch
        from tiltyard.integrations.tune.tuner import TuneSweep

        experiment = TuneSweep(template, ledger.left(), folder.path, sweep.metric)
        if shortage := experiment.shortage():
            if is_private:
                raise BadInput(f"{shortage}.")
            ledger.warn(f"{shortage}. It waits for the autoscaler to add more.")
        ledger.begin()
        watch = SweepWatch(health := RayMonitor(leave_cause))
        with health.running():
            experiment.run(make_scheduler(), ledger, lambda: watch.must_stop(signals.requested()))
        if health.failure and not signals.requested():
            raise RayDied(health.failure)


def _scheduler(sweep: Sweep, folder: SweepFolder, report_steps: int) -> Any:
    from tiltyard.integrations.tune.schedulers import Asha, pbt

    if sweep.interval is None:
        return None
    if sweep.scheduler == "asha":
        histories = {name: history(folder.trial(name), sweep.metric) for name in sweep.trials}
        return Asha(sweep.mode, sweep.interval, histories, sweep.ended)
    space, rng = steered(sweep), random.Random()
    mutations = {
        key: one.values if one.kind in LISTS else partial(one.draw, rng)
        for key, one in space.items()
    }
    # At the nearest report: Tune would pass over one that falls a few steps short.
    interval = max(1, sweep.interval - report_steps // 2)
    return pbt(sweep.mode, interval, mutations, partial(_bounded, space))


def _bounded(space: Space, values: Keys) -> Keys:
    return values | {key: one.bounded(values[key]) for key, one in space.items()}
