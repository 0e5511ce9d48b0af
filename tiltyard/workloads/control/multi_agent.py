"""The plan and the evaluation of a game that has turns, several policies or opponents.

A parallel game that one policy plays alone needs none of this, and runs like any environment.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from tiltyard.actors.command import CommandSpec
from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.actors.multi_agent.collector import MultiAgentCollector
from tiltyard.actors.multi_agent.evaluator import EvaluationSpec, MultiAgentEvaluator
from tiltyard.actors.multi_agent.matches import Matches
from tiltyard.actors.multi_agent.players import RANDOM, Lineup, PlayerSpec
from tiltyard.actors.multi_agent.random_play import play_at_random
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Weights, policy_metric, under_name
from tiltyard.core.references import is_unimportable
from tiltyard.core.schedules import Counters
from tiltyard.envs.probe import Environment
from tiltyard.learner.multi_policy import MultiPolicyLearner
from tiltyard.loop.backend import Role
from tiltyard.loop.self_play import POOL_METRICS
from tiltyard.policies.registry import policy_of
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import Machine
from tiltyard.workloads.control.config import ControlRun
from tiltyard.workloads.control.lineup import LineupReader
from tiltyard.workloads.control.named_policies import (
    learner_names,
    own_keys,
    select_policy,
    with_policies,
)
from tiltyard.workloads.control.plan import ControlPlan, array_bytes, check_memory

# By default, an evaluation against an opponent has about so many steps, in so many games.
_EVALUATION_STEPS, _FEWEST_GAMES, _MOST_GAMES = 5000, 10, 200
_MOST_SIDES = 16  # that one policy is scored from
_POOL_COPIES = 3  # beside each collector's: in the object store, and twice as it is saved


def needs_lineup(config: ControlRun, environment: Environment, own: Checkpoint | None) -> bool:
    """Return whether the run is one for this module, or refuse its keys in a game for one."""
    if (seats := environment.seats) is None:
        for key in config.lineup_keys:
            raise BadInput(f"{key} is for a PettingZoo game, and {config.env.id} has one agent.")
        return False
    had_one = own is not None and "policies" in own.spaces
    return had_one or bool(config.lineup_keys) or seats.takes_turns or not seats.are_alike


def with_contest_keys(config: ControlRun, environment: Environment) -> ControlRun:
    """Return a new run's config with the keys that follow from whether its game is a contest.

    Where learners hold every seat of a contest, their mean return never changes. So the run is
    scored against random play, and a lone policy also gets a pool.
    """
    if (seats := environment.seats) is None or len(seats.agents) < 2:
        return config
    given, enabled = config.eval.model_fields_set, config.self_play.enabled
    if enabled is None and config.self_play.model_fields_set - {"enabled"}:
        enabled = True
    may_choose = "opponent" not in given and not config.has_fixed_agents
    plays = config.policy.workload == "control"  # One that imitates has no use for a pool.
    is_open = enabled is None and plays and not config.agents
    if not (may_choose or is_open or (config.eval.opponent and "episodes" not in given)):
        return config.changed("self_play", enabled=enabled)
    index = config.evaluation_envs.stop
    with closing(Matches(environment, range(index, index + 1))) as matches:
        game = play_at_random(matches, seats)
    if may_choose and (enabled or game.is_contest):
        config = config.changed("eval", opponent=(RANDOM,))
    if config.eval.opponent and "episodes" not in given:
        games = int(min(_MOST_GAMES, max(_FEWEST_GAMES, _EVALUATION_STEPS / game.length)))
        config = config.changed("eval", episodes=games // 10 * 10)
    return config.changed("self_play", enabled=True if is_open and game.is_contest else enabled)


@dataclass(frozen=True, kw_only=True)
class MultiAgentPlan(ControlPlan):
    """The roles of a run whose collectors seat a lineup. `blueprint` is its first learner's."""

    lineup: Lineup
    memory: Mapping[str, int]  # These are the bytes of its arrays, by the keys that decide them.

    def collector(self, index: int, counters: Counters) -> Role:
        role: Any = super().collector(index, counters)
        environment, _, *rest = role.build.args
        lineup = replace(self.lineup, opponents={})
        collector: Role = replace(
            role, build=partial(MultiAgentCollector, environment, lineup, *rest)
        )
        return collector

    def evaluator(self) -> Role:
        environment = self.environment.evaluated
        spec = evaluation_spec(self.config, environment, self.lineup)
        return lineup_evaluator(self.config, environment, spec)

    def _learner_maker(self) -> partial[Any]:
        if len(learners := self.lineup.learners) == 1:
            return super()._learner_maker()
        blueprints = {name: spec.blueprint for name, spec in learners.items() if spec.blueprint}
        return partial(MultiPolicyLearner, blueprints)

    def _command_spec(self) -> CommandSpec:
        """A policy's own value of a setting becomes a setting too, named `NAME/SETTING`."""
        algorithm, own = policy_of(self.config.policy), dict[str, Any]()
        if len(self.lineup.learners) == 1:
            return CommandSpec.of(algorithm, self.blueprint.config, self.alert_advice)
        for name, spec in self.lineup.learners.items():
            assert spec.blueprint
            keys = own_keys(self.config.policies.get(name, {})).keys() & set(algorithm.settings())
            own |= under_name(
                name, {key: getattr(spec.blueprint.config, key) for key in sorted(keys)}
            )
        command = CommandSpec.of(
            algorithm, self.config.policy.model_copy(update=own), self.alert_advice
        )

        def extended(names: tuple[str, ...]) -> tuple[str, ...]:
            return *names, *(key for key in own if key.partition("/")[2] in names)

        return command._replace(
            learn_settings=extended(command.learn_settings),
            collect_settings=extended(command.collect_settings),
        )


def plan_lineup(
    config: ControlRun,
    environment: Environment,
    start: Checkpoint | None,
    source: str,
    machine: Machine,
    resumed: Checkpoint | None,
) -> MultiAgentPlan:
    """Plan each learning policy as if it were alone, and join those plans."""
    reader = LineupReader(config, environment, start, source, is_own=resumed is not None)
    lineup = reader.lineup(config.eval.opponent or ())
    if resumed:
        _refuse_changed_learners(lineup, resumed)
    else:
        reader.refuse_unused()
    if config.self_play.enabled and len(lineup.sides) < 2:
        raise BadInput("self_play needs two sides that learn, and this game has one.")
    if len(lineup.learners) > 1:
        _refuse_own_kl_target(config, lineup)
    plans = {
        name: _plan_alone(config, environment, lineup, spec, *reader.starts[name], machine)
        for name, spec in lineup.learners.items()
    }
    first = next(iter(plans.values()))
    memory = _memory(config, plans)
    check_memory(memory, config, machine)
    named = {
        name: {
            "spaces": plans[name].spaces if spec.learns else spec.spaces.to_json(),
            "agents": reader.agents[name],
            "learns": spec.learns,
        }
        for name, spec in reader.policies.items()
    }
    frozen = {
        name: spec.frozen_weights for name, spec in reader.policies.items() if not spec.learns
    }
    own_metrics = [*dict.fromkeys(policy_metric(spec.name) for spec in lineup.seats)]
    joined: dict[str, Any] = {
        "config": first.config.model_copy(
            update={"policy": config.policy, "policies": reader.entries}
        ),
        "environment": environment,
        "device": "cuda" if any(plan.device == "cuda" for plan in plans.values()) else "cpu",
        "learner_threads": max(plan.learner_threads for plan in plans.values()),
        "kind_of_weights": None if config.agents else first.kind_of_weights,
        "weights": join_weights({name: plan.weights for name, plan in plans.items()}) or None,
        "kept_weights": join_weights(frozen, are_named=True),
        "state": resumed.state if resumed else {},
        "spaces": with_policies(first.spaces, named),
        "max_steps_per_update": sum(plan.max_steps_per_update for plan in plans.values())
        + config.env.count * len(lineup.seats),
        "evaluation_names": [
            *EVAL_METRICS,
            *evaluation_spec(config, environment, lineup).metric_names(),
            *environment.evaluated.metric_names,
        ],
        "training_names": [
            *own_metrics,
            *environment.metric_names,
            *(POOL_METRICS if config.self_play.enabled else ()),
        ],
        "notes": tuple(dict.fromkeys(note for plan in plans.values() for note in plan.notes)),
        "events": () if resumed else (("note", " ".join(_describe(config, environment, lineup))),),
        "self_play": config.self_play if config.self_play.enabled else None,
        "progress_metric": "elo" if config.self_play.enabled else first.progress_metric,
    }
    alone = {field.name: getattr(first, field.name) for field in fields(first)}
    return MultiAgentPlan(**alone | joined, lineup=lineup, memory=memory)


def _plan_alone(
    config: ControlRun,
    environment: Environment,
    lineup: Lineup,
    spec: PlayerSpec,
    start: Checkpoint | None,
    source: str,
    machine: Machine,
) -> ControlPlan:
    assert spec.blueprint
    assert environment.seats
    movers = 1 if environment.seats.takes_turns else lineup.seats.count(spec)
    own = config.model_copy(update={"policy": spec.blueprint.config})
    seen = replace(environment, spaces=spec.spaces, agents=movers)
    return ControlPlan.make(own, seen, start, source, machine, resumed=None)


def join_weights(parts: Mapping[str, Weights | None], *, are_named: bool = False) -> Weights:
    if len(parts) == 1 and not are_named:
        return next(iter(parts.values())) or {}
    return {key: it for name in parts for key, it in under_name(name, parts[name] or {}).items()}


def _memory(config: ControlRun, plans: Mapping[str, ControlPlan]) -> dict[str, int]:
    needs: dict[str, int] = {}
    for plan in plans.values():
        own = array_bytes(plan.config, plan.environment)
        if config.self_play.enabled:
            size = config.self_play.size
            each = sum(tensor.nbytes for tensor in plan.blueprint.network().state_dict().values())
            own[f"self_play.size={size}"] = size * each * (config.collect.actors + _POOL_COPIES)
        needs |= {cause: needs.get(cause, 0) + own[cause] for cause in own}
    return needs


def _refuse_own_kl_target(config: ControlRun, lineup: Lineup) -> None:
    for name in lineup.learners:
        if "kl_penalty_target" in config.policies.get(name, {}):
            raise BadInput(
                f"policies.{name}.kl_penalty_target would do nothing, since one kl_coef adapts to "
                "the mean KL of all the policies. Give policy.kl_penalty_target."
            )


def _refuse_changed_learners(lineup: Lineup, resumed: Checkpoint) -> None:
    remedy = "Start another run; init=RUN starts it from this one's weights."
    if set(lineup.learners) != set(before := learner_names(resumed)):
        raise BadInput(
            f"A resume cannot change which policies learn: {', '.join(before)}. {remedy}"
        )
    for name, spec in lineup.learners.items():
        assert spec.blueprint
        old, policy = select_policy(resumed, name).config["policy"], spec.blueprint.config
        new = policy.model_dump(mode="json", by_alias=True)
        for key in ("model", "model_kwargs", *policy.fixed):
            if old.get(key, new[key]) != new[key] and not is_unimportable(old[key]):
                raise BadInput(f"A resume cannot change policies.{name}.{key}. {remedy}")


def _describe(config: ControlRun, environment: Environment, lineup: Lineup) -> Iterator[str]:
    assert environment.seats
    played: dict[tuple[str, bool], list[str]] = {}
    for agent, spec in zip(environment.seats.agents, lineup.seats, strict=True):
        played.setdefault((spec.name, spec.learns), []).append(agent)
    for (name, learns), agents in played.items():
        listed = " and ".join(agents) if len(agents) < 3 else f"{len(agents):,} agents"
        yield (
            f"The policy {name} learns to play {listed}."
            if learns
            else f"The fixed player {name} plays {listed}."
        )
    if config.self_play.enabled:
        yield "Earlier checkpoints join in as opponents."
    if lineup.opponents:
        yield f"The score is the return against {' and '.join(lineup.opponents)}."
    elif len(lineup.sides) > 1 and not config.has_fixed_agents:
        yield "The score is the mean return of all agents. If they compete, give self_play=true."


def evaluation_spec(config: ControlRun, environment: Environment, lineup: Lineup) -> EvaluationSpec:
    """Return the games of an evaluation. With no opponent, all the sides keep their seats."""
    if not lineup.opponents:
        lineup = replace(lineup, sides=(frozenset().union(*lineup.sides),))
    elif len(set(lineup.seats)) == 1:  # Each side costs a game, and a crowd has thousands.
        lineup = replace(lineup, sides=lineup.sides[:: math.ceil(len(lineup.sides) / _MOST_SIDES)])
    evaluation = config.eval
    limit = evaluation.step_limit(environment)
    return EvaluationSpec(lineup, evaluation.episodes, limit, evaluation.opening, config.seed)


def lineup_evaluator(config: ControlRun, environment: Environment, spec: EvaluationSpec) -> Role:
    """Return the evaluator of a lineup, in training or afterwards."""
    build = partial(MultiAgentEvaluator, environment, spec, config.evaluation_envs)
    return Role("evaluator", build, seeds.first_evaluation_seed(config.seed), cancellable=True)
