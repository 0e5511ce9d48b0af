"""Refuses at the start a run that would run out of memory hours in."""

from pathlib import Path

import psutil

from tiltyard.core.errors import BadInput
from tiltyard.learner.replay import transition_bytes
from tiltyard.loop.plan import Plan
from tiltyard.policies.base import ReplayConfig

PROCESS_BYTES = 300 * 2**20  # an actor that has imported torch
# A step is held as played, stored, joined and prepared: four observations to a transition's two.
_TRANSITIONS_PER_STEP = 2
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).is_file()]
    return min([psutil.virtual_memory().available, *(int(one) for one in limits if one.isdigit())])


def check_memory(plan: Plan, *, collectors_here: bool) -> None:
    config, row_bytes = plan.config, transition_bytes(plan.environment.spaces)
    rollouts = f"env.count={config.env.count} with collect.steps={config.collect.steps}"
    needs = {rollouts: plan.most_steps_per_update * row_bytes * _TRANSITIONS_PER_STEP}
    if isinstance(config.policy, ReplayConfig):
        size = config.policy.replay_size
        needs[f"The replay, at policy.replay_size={size},"] = size * row_bytes
    if collectors_here:
        needs[f"collect.actors={config.collect.actors}"] = config.collect.actors * PROCESS_BYTES
    free = available_bytes()
    if sum(needs.values()) > free:
        largest = max(needs, key=lambda name: needs[name])
        raise BadInput(
            f"{largest} needs {needs[largest] / 1e9:,.1f} GB of memory, the whole run "
            f"{sum(needs.values()) / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Lower it."
        )
