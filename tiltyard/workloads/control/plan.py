"""The plan of a run in an environment, which must be the one that its weights were trained on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tiltyard.actors.collector import Collector
from tiltyard.actors.command import Curriculum
from tiltyard.actors.evaluator import EVAL_METRICS, Evaluator
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.machine import available_bytes, cap_threads
from tiltyard.core.schedules import Counters
from tiltyard.core.spaces import ObservationLayout, Spaces, other_bounds
from tiltyard.core.spaces.layouts import Packing
from tiltyard.core.spaces.trees import is_pixel_box, leaves
from tiltyard.envs.probe import Environment, probe
from tiltyard.envs.source import EnvSource
from tiltyard.envs.wrappers import NORMALISERS
from tiltyard.learner.health import CONTROL_CHECKS
from tiltyard.learner.replay import transition_bytes
from tiltyard.loop.backend import Role
from tiltyard.loop.config import RunConfig
from tiltyard.loop.plan import Plan
from tiltyard.policies.base import ReplayConfig
from tiltyard.policies.blueprint import Blueprint, check_weights, weight_shapes
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import Machine, choose_device, choose_threads
from tiltyard.workloads.control import rllib
from tiltyard.workloads.control.config import ControlRun
from tiltyard.workloads.estimate import PROCESS_BYTES

_COPIES_OF_A_STEP = 4  # as played, stored, joined and prepared


@dataclass(frozen=True, kw_only=True)
class ControlPlan(Plan):
    """The roles of a run whose collectors each step a share of the environments."""

    config: ControlRun
    blueprint: Blueprint
    environment: Environment

    health_checks = CONTROL_CHECKS
    stall_advice = (
        "An environment that hangs is replaced after collect.timeout; if it is only slow, a "
        "smaller collect.steps gives updates sooner."
    )
    has_info_metrics = True

    @classmethod
    def make(
        cls,
        config: ControlRun,
        environment: Environment,
        start: Checkpoint | None,
        source: str,
        machine: Machine,
        *,
        resumed: Checkpoint | None,
    ) -> Self:
        """Plan a run in `environment` from the weights of `start`, which messages call `source`."""
        config = enable_normalisers(config, environment, start, is_resumed=resumed is not None)
        blueprint = Blueprint.of(config.policy, environment.spaces, rllib.adapt_model)
        _check_learners(config, blueprint.policy.learn_mode)
        network = _try_network(blueprint)
        if start is not None:
            check_weights(network, start.weights, source)
        module = config.env.module or environment.source.registered_by
        collecting = config.collect.actors if config.collect.max_lag else 0
        curriculum = partial(Curriculum, config.curriculum, environment.lessons, config.env.count)
        prefers_cpu, spaces = blueprint.policy.prefers_cpu(network), _stored_spaces(environment)
        device = choose_device(config, prefers_cpu=prefers_cpu, probe_gpu=machine.probe_gpu)
        check_memory(array_bytes(config, environment), config, machine)
        return cls(
            config=_with_evaluation_module(config, environment).changed("env", module=module),
            blueprint=blueprint,
            environment=environment,
            device=device,
            learner_threads=choose_threads(config, network, busy_cores=collecting),
            kind_of_weights=(weight_shapes(network), environment.spaces.meanings()),
            weights=start.weights if start else None,
            state=_resumed_state(resumed, spaces) if resumed else {},
            subject=config.env.id,
            spaces=spaces,
            goal=environment.evaluated.source.goal
            if config.stop.goal is None
            else config.stop.goal,
            max_steps_per_update=config.steps_per_update * (environment.agents or 1),
            evaluation_names=[*EVAL_METRICS, *environment.evaluated.metric_names],
            training_names=environment.metric_names,
            notes=tuple(_warnings(config, environment)),
            curriculum=curriculum if environment.lessons and config.curriculum.enabled else None,
        )

    def scores_as(self, saved: Checkpoint) -> bool:
        return super().scores_as(saved) and _count_returns_alike(saved.spaces, self.spaces)

    def evaluator(self) -> Role:
        return evaluator_role(self.config, self.environment, self.blueprint)

    def collector(self, index: int, counters: Counters) -> Role:
        count, collect = self.config.env.count, self.config.collect
        envs = range(count * index // collect.actors, count * (index + 1) // collect.actors)
        arguments = self.environment, self.blueprint, envs, collect.steps, self.config.seed
        return Role(
            "collector",
            partial(Collector, *arguments, counters.updates),
            self.role_seed("collector", counters, envs[0]),
            threads=cap_threads(max(1, int(collect.cpus))),
            cancellable=True,
            resources=collect.reserved,
            number=index + 1,
        )


def find_environment(
    config: ControlRun,
    start: Checkpoint | None,
    source: str,
    prepare: Callable[[EnvSource], EnvSource],
) -> Environment:
    """Return the environment as the weights of `start` know it, or refuse it if it is another."""
    trained = start and Spaces.from_json(start.spaces)
    has_pixels = trained and any(is_pixel_box(it) for _, it in leaves(trained.observation.space))
    environment = probe(
        config.env,
        config.evaluation_envs.stop,
        rllib.find_env,
        config.collect.timeout,
        lambda found: replace(prepare(found), keeps_pixels=bool(has_pixels)),
        keeps_normalisers=start is not None and _learned_behind_normalisers(start, config),
    )
    is_lineup = environment.seats and (config.lineup_keys or not environment.seats.are_alike)
    return environment if is_lineup else as_trained(config, environment, start, source)


def as_trained(
    config: ControlRun, environment: Environment, start: Checkpoint | None, source: str
) -> Environment:
    """Return the environment with its spaces arranged for the weights of `start`, if they fit."""
    if start is None:
        return environment
    trained, offered = Spaces.from_json(start.spaces), environment.spaces
    if "env" not in start.config and trained.observation.space.shape == (offered.observation.size,):
        flattened = ObservationLayout(offered.observation.space, reads_grids=False)  # by RLlib
        trained = replace(trained, observation=flattened)
    arranged = offered.arranged_as(trained, source)
    if difference := _difference_of_wrappers(start, config, environment):
        raise BadInput(f"The weights of {source} were trained with {difference}.")
    return replace(environment, spaces=arranged)


def with_evaluation(
    config: ControlRun, environment: Environment, prepare: Callable[[EnvSource], EnvSource]
) -> Environment:
    """Add the environment of `eval.env`, which is checked as `tiltyard eval` will check it."""
    evaluated = config.for_evaluation()
    if evaluated.env is config.env:
        return environment
    future = Checkpoint(0, 0, config.to_values(), _stored_spaces(environment), {})
    try:
        evaluation = find_environment(evaluated, future, "this run", prepare)
        _check_seats(config, environment, evaluation)
    except BadInput as error:
        cause = str(error).replace("The weights of this run were trained", "The policy trains")
        raise BadInput(f"In eval.env: {cause}") from None
    return replace(environment, evaluation=evaluation)


def _check_seats(config: ControlRun, trained: Environment, evaluated: Environment) -> None:
    """Where each agent may have its own player, evaluation must have the same agents."""
    ours, theirs = trained.seats, evaluated.seats
    games = (seats for seats in (ours, theirs) if seats)
    if not any(config.lineup_keys or seats.takes_turns or not seats.are_alike for seats in games):
        return
    if not (ours and theirs and ours.agents == theirs.agents):
        raise BadInput(f"{evaluated.source.name} has other agents than {trained.source.name}.")
    for before, offered in zip(ours.spaces, theirs.spaces, strict=True):
        offered.arranged_as(before, "this run")


def _with_evaluation_module(config: ControlRun, environment: Environment) -> ControlRun:
    """Note what registered `eval.env.id`, so that a later program finds it too."""
    own = config.eval.env
    if own.module or own.id in (None, config.env.id):
        return config
    module = environment.evaluated.source.registered_by
    return config.changed("eval", env=own.model_copy(update={"module": module}))


def _learned_behind_normalisers(start: Checkpoint, config: ControlRun) -> bool:
    """RLlib and runs of format 1 trained behind a Normalize wrapper, unless it is added now."""
    before = [wrapper["name"] for wrapper in start.config.get("env", {}).get("wrappers", ())]
    now = [wrapper.name for wrapper in config.env.wrappers]
    is_added = "env" in start.config and any(
        kind.is_among(now) and not kind.is_among(before) for kind in NORMALISERS
    )
    return bool(start.spaces.get("wrappers", {}).get("normalise", not is_added))


def _difference_of_wrappers(
    start: Checkpoint, config: ControlRun, environment: Environment
) -> str | None:
    """Describe a change beneath the spaces that changes what the observation's numbers mean."""
    before, now = start.spaces.get("wrappers", {}), list(environment.flattened_fields)
    if (fields := before.get("flattened_fields")) and now and fields != now:
        return (
            f"FlattenObservation on the fields {', '.join(fields)}, where this environment has "
            f"{', '.join(now)}. Restore that order"
        )
    wrappers = config.to_values()["env"]["wrappers"]
    if "env" not in start.config or start.config["env"].get("wrappers", []) == wrappers:
        return None
    # Bounds may grow with a level's size, but those that a wrapper changes show a new scale.
    trained = Spaces.from_json(start.spaces).observation.space
    return other_bounds(trained, environment.spaces.observation.space)


def enable_normalisers(
    config: ControlRun, environment: Environment, start: Checkpoint | None, *, is_resumed: bool
) -> ControlRun:
    """Turn on those of the policy's normalisers that work in the place of a wrapper."""
    for kind in () if environment.source.keeps_normalisers else environment.normalisers:
        if not hasattr(config.policy, kind.key):
            raise BadInput(
                f"The statistics of {kind.name} can be saved only by a policy that has the key "
                f"{kind.key}, and {config.policy.name} has none. Leave that wrapper out."
            )
        is_fixed = is_resumed or kind.key == "normalise_observations"
        if start and is_fixed and start.config["policy"].get(kind.key) is not True:
            raise BadInput(
                f"These weights were trained without {kind.name} and without policy.{kind.key}. "
                "Leave that wrapper out, or start a run from new weights."
            )
        config = config.changed("policy", **{kind.key: True})
    return config


def _stored_spaces(environment: Environment) -> dict[str, Any]:
    """Return what a checkpoint keeps: the spaces, and what wrappers did beneath them."""
    wrappers = {
        "normalise": environment.source.keeps_normalisers and bool(environment.normalisers),
        "flattened_fields": list(environment.flattened_fields),
        "own_return": environment.is_metered or bool(environment.agents),
    }
    return environment.spaces.to_json() | {"wrappers": wrappers}


def _count_returns_alike(spaces: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    """Return whether two checkpoints count returns alike.

    Runs of format 1 counted what wrappers paid, and left out an agent's late rewards.
    """
    ours, theirs = (each.get("wrappers", {}).get("own_return", False) for each in (spaces, others))
    return bool(ours == theirs)


def _resumed_state(resumed: Checkpoint, spaces: Mapping[str, Any]) -> Mapping[str, Any]:
    """Leave out the recent returns if they were counted in another way."""
    if _count_returns_alike(resumed.spaces, spaces):
        return resumed.state
    return {**resumed.state, "command": resumed.state["command"] | {"returns": [], "lengths": []}}


def evaluator_role(config: ControlRun, environment: Environment, blueprint: Blueprint) -> Role:
    """Return the evaluator of a policy, in training or afterwards."""
    build = partial(
        Evaluator,
        environment.evaluated,
        blueprint,
        config.evaluation_envs[: environment.evaluated.most_envs],
        config.eval,
        config.seed,
    )
    return Role("evaluator", build, seeds.first_evaluation_seed(config.seed), cancellable=True)


def _warnings(config: ControlRun, environment: Environment) -> Iterator[str]:
    yield from dict.fromkeys(environment.cautions + environment.evaluated.cautions)
    for kind in environment.normalisers if environment.source.keeps_normalisers else ():
        yield (
            f"These weights learned behind {kind.name}, whose statistics were not saved with "
            "them, so it gathers them anew. A run from new weights keeps them in its checkpoints."
        )
    if isinstance(policy := config.policy, ReplayConfig):
        each = config.steps_per_update * (environment.agents or 1)
        if config.stop.sure_updates(Counters(), each) * each <= policy.warmup_steps:
            yield (
                f"This run ends within policy.warmup_steps={policy.warmup_steps:,}, so it learns "
                "nothing. Raise its limit, or lower that key."
            )
    has_board = environment.seats and not environment.seats.is_simultaneous  # It is no picture.
    if config.policy.model in (None, "lstm") and not has_board:
        for name in environment.spaces.observation.non_byte_images():
            yield f"The {name} gets no convolutions: an image is a uint8 Box up to 255, or of bool."


def _try_network(blueprint: Blueprint) -> nn.Module:
    """Act once, so that a model of the wrong shape is refused now and not in a worker."""
    with wrap_user_errors("model"), torch.no_grad():
        mode = blueprint.eval_mode()
        mode.act(np.zeros((2, mode.spaces.observation.size), np.float32), None)
    network: nn.Module = mode.network
    return network


def _check_learners(config: RunConfig, learn_mode: Any) -> None:
    if config.learner.count > getattr(config.policy, "minibatch", config.learner.count):
        raise BadInput(f"learner.count={config.learner.count} is more than policy.minibatch.")
    if config.learner.count > 1 and not learn_mode.shares_work:
        raise BadInput(
            f"learner.count={config.learner.count}, but the learn mode of {config.policy.name} "
            "does not share its work among learners. Give 1."
        )


def array_bytes(config: ControlRun, environment: Environment) -> dict[str, int]:
    """Return the bytes that the learner will hold, by the keys that say how many."""
    spaces = environment.spaces
    row_bytes = transition_bytes(spaces, environment.stack_size)
    steps = config.steps_per_update * (environment.agents or 1)
    action_bytes = 4 * spaces.action.width + spaces.action.options
    step_bytes = Packing(spaces.observation).size + action_bytes + 16
    rollouts = f"env.count={config.env.count} with collect.steps={config.collect.steps}"
    needs = {rollouts: steps * step_bytes * _COPIES_OF_A_STEP}
    if isinstance(config.policy, ReplayConfig):
        size = config.policy.replay_size
        needs[f"The replay, at policy.replay_size={size},"] = size * row_bytes
    return needs


def check_memory(arrays: Mapping[str, int], config: ControlRun, machine: Machine) -> None:
    """Refuse at the start a run that would run out of memory hours in."""
    needs = dict(arrays)
    if machine.has_collectors:
        needs[f"collect.actors={config.collect.actors}"] = config.collect.actors * PROCESS_BYTES
    free = available_bytes()
    if sum(needs.values()) > free and not machine.is_elsewhere:
        largest = max(needs, key=lambda name: needs[name])
        raise BadInput(
            f"{largest} needs {needs[largest] / 1e9:,.1f} GB of memory, the whole run "
            f"{sum(needs.values()) / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Lower it."
        )
