"""Runs a sweep in a claimed folder. Whatever can be refused is refused before Ray starts."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.cluster.private_ray import connected, has_user_cluster
from tiltyard.core.errors import BadInput, Cancelled, RunFailed, count_noun, unknown_name
from tiltyard.integrations.tune.results import SweepProgress, setting_name
from tiltyard.integrations.tune.sweep import SearchSpace, Sweep, SweepFolder
from tiltyard.integrations.tune.trial import TrialTemplate, workloads_of
from tiltyard.loop.config import RunConfig
from tiltyard.loop.plan import Plan
from tiltyard.loop.stopping import StopSignals
from tiltyard.policies.registry import policy_of
from tiltyard.runs.comparison.scores import COUNTERS
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys
from tiltyard.training.launch import Site
from tiltyard.workloads.base import Workload, refuse_unused_keys

_MAX_PLANS = 6  # Few are tried, since each may read a data set or start a simulator.
_INTERVALS = 10  # By default a scheduler compares the trials so many times.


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
                _run_trials(progress, template, signals, plan.config)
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
    if sweep.seeds:
        configs, seeds = count_noun(len(sweep.configs), "config"), count_noun(sweep.seeds, "seed")
        trials += f" ({configs} on {seeds})"
    scheduling = {
        "asha": "ASHA first compares them at {:,} steps.",
        "pbt": "PBT compares them every {:,} steps.",
    }.get(sweep.scheduler, "")
    aim = f"the {'highest' if sweep.mode == 'max' else 'lowest'} {sweep.metric}"
    return f"Sweeping {trials} for {aim}. {scheduling.format(sweep.interval)}".strip()


def _run_trials(
    progress: SweepProgress, template: TrialTemplate, signals: StopSignals, config: RunConfig
) -> None:
    sweep, folder = progress.sweep, progress.folder
    with ExitStack() as stack:
        try:
            with signals.at_once():
                stack.enter_context(connected())
        except Cancelled:
            raise signals.stopped() from None
        from tiltyard.integrations.tune import tuner  # Only now may Ray be imported.

        if sweep.seeds and sweep.scheduler == "asha":
            while not signals.requested() and (coming := progress.halve()).trials:
                tuner.run_experiment(progress, template, None, signals, coming)
            return
        scheduler = tuner.ResumableASHA(sweep, folder) if sweep.scheduler == "asha" else None
        if sweep.scheduler == "pbt":
            space, report_steps = _mutable_space(sweep), _steps_between_reports(config)
            scheduler = tuner.pbt_scheduler(sweep, space, report_steps)
        tuner.run_experiment(progress, template, scheduler, signals)


def validate_sweep(sweep: Sweep, *, is_new: bool = True) -> tuple[Sweep, Plan]:
    """Return the sweep with its interval filled in, and the plan of one trial's last stage."""
    first = next(iter(sweep.trials.values()))
    for key, dimension in sweep.space.items():
        for value in dimension.extremes:
            _workloads(sweep, first | {key: value})
    last_stages = [_workloads(sweep, values)[-1] for values in sweep.trials.values()]
    if is_new:  # A resume could not leave the key out.
        refuse_unused_keys(last_stages, {*sweep.overrides, *sweep.space})
    if sweep.scheduler != "none":
        _check_scheduler(sweep, [workload.config for workload in last_stages])
    elif sweep.interval:
        raise BadInput("--interval is for --scheduler asha or pbt.")
    plan = _first_valid_plan(sweep)
    _check_metric(sweep.metric, plan)
    if sweep.scheduler != "none" and not sweep.interval:
        sweep = replace(sweep, interval=_default_interval(plan.config))
    return sweep, plan


def _workloads(sweep: Sweep, values: Keys) -> list[Workload[Any]]:
    return workloads_of(sweep.recipe.with_overrides(sweep.overrides | values))


def _first_valid_plan(sweep: Sweep) -> Plan:
    """Plan a few trials until one succeeds. Only if all fail is the fault the sweep's."""
    trials, errors = list(sweep.trials.values()), []
    site = Site(local=not has_user_cluster())  # On one machine a trial is usually one process.
    indices = {(len(trials) - 1) * step // (_MAX_PLANS - 1) for step in range(_MAX_PLANS)}
    for index in sorted(indices):
        try:
            return [*map(site.draft, _workloads(sweep, trials[index]))][-1]
        except (BadInput, RunFailed) as error:
            errors.append(error)
    raise errors[0]


def _check_metric(metric: str, plan: Plan) -> None:
    policy = policy_of(plan.config.policy)
    trained = ["mean_return", "mean_length", "episodes", *policy.learn_mode.monitored]
    trained += plan.training_names
    known = [*COUNTERS, *(f"eval/{name}" for name in plan.evaluation_names)]
    known += [f"train/{name}" for name in trained]
    may_be_undeclared = ":" in plan.config.policy.name and metric.startswith("train/")
    may_be_undeclared |= plan.has_info_metrics and "/info/" in metric
    for key in ("loss", "advantage"):  # A user's function logs what it likes under its own key.
        is_users = ":" in str(getattr(plan.config.policy, key, None))
        may_be_undeclared |= is_users and metric.startswith(f"train/{key}/")
    # A reward may log more below its own metric.
    may_be_undeclared |= metric.startswith(
        tuple(f"{name}/" for name in known if "/reward/" in name)
    )
    if metric not in known and not may_be_undeclared:
        raise unknown_name("metric", metric, known)


def _check_scheduler(sweep: Sweep, configs: list[RunConfig]) -> None:
    name = f"--scheduler {sweep.scheduler}"
    if sweep.metric in COUNTERS:
        raise BadInput(f"{name} compares trials on the way, so it cannot go by {sweep.metric}.")
    if sweep.metric.startswith("eval/") and any(config.eval.every is None for config in configs):
        raise BadInput(f"{name} needs evaluations on the way: give eval.every=N.")
    if sweep.scheduler != "pbt":
        return
    if not _mutable_space(sweep):
        settings = policy_of(configs[0].policy).settings()
        raise BadInput(
            f"{name} changes the settings of live runs, so give a range to one of: "
            f"{', '.join(f'policy.{setting}' for setting in settings)}."
        )
    if len(configs) < 2:
        raise BadInput(f"{name} needs several trials: give --samples N.")


def _mutable_space(sweep: Sweep) -> SearchSpace:
    """Return the dimensions that PBT may mutate: those that are settings of every trial."""
    stages = sweep.recipe.with_overrides(sweep.overrides).stage_names()
    configs = (_workloads(sweep, values)[-1].config.policy for values in sweep.trials.values())
    shared = set.intersection(*(set(policy_of(config).settings()) for config in configs))
    return {key: sweep.space[key] for key in sweep.space if setting_name(key, stages) in shared}


def _steps_between_reports(config: RunConfig) -> int:
    """Return the most steps between two results. A vector environment spends some on resets."""
    return config.steps_per_update * (config.eval.every or 1)


def _default_interval(config: RunConfig) -> int:
    """Return a share of the run, or one evaluation's steps if the run's length is unknown."""
    evaluation, stop = _steps_between_reports(config), config.stop
    by_updates = stop.updates and stop.updates * config.steps_per_update
    limits = [limit for limit in (stop.steps, by_updates) if limit]
    if stop.goal is not None or not limits:
        return evaluation
    return max(evaluation, min(limits) // _INTERVALS)
