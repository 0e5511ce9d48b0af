"""Refuses at the start a run that would run out of memory hours in."""

from tiltyard.core.errors import BadInput
from tiltyard.core.machine import available_bytes
from tiltyard.core.spaces.observations import Packing
from tiltyard.envs.probe import Environment
from tiltyard.learner.replay import transition_bytes
from tiltyard.loop.config import ControlRun
from tiltyard.policies.base import ReplayConfig
from tiltyard.workloads.control.plan import ControlPlan

PROCESS_BYTES = 300 * 2**20  # an actor that has imported torch
_COPIES_OF_A_STEP = 4  # as played, stored, joined and prepared


def array_bytes(config: ControlRun, environment: Environment) -> dict[str, int]:
    """What the learner holds, by the keys that say how much."""
    spaces = environment.spaces
    row_bytes = transition_bytes(spaces, environment.stack_size)
    steps = config.env.count * (environment.agents or 1) * config.collect.steps
    step_bytes = (
        Packing(spaces.observation).size + 4 * spaces.action.width + spaces.action.options + 16
    )
    rollouts = f"env.count={config.env.count} with collect.steps={config.collect.steps}"
    needs = {rollouts: steps * step_bytes * _COPIES_OF_A_STEP}
    if isinstance(config.policy, ReplayConfig):
        size = config.policy.replay_size
        needs[f"The replay, at policy.replay_size={size},"] = size * row_bytes
    return needs


def check_memory(plan: ControlPlan, *, collectors_here: bool) -> None:
    config = plan.config
    needs = array_bytes(config, plan.environment)
    if collectors_here:
        needs[f"collect.actors={config.collect.actors}"] = config.collect.actors * PROCESS_BYTES
    free = available_bytes()
    if sum(needs.values()) > free:
        largest = max(needs, key=lambda name: needs[name])
        raise BadInput(
            f"{largest} needs {needs[largest] / 1e9:,.1f} GB of memory, the whole run "
            f"{sum(needs.values()) / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Lower it."
        )
