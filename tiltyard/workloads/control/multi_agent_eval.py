"""`tiltyard eval` of a run that has a lineup: its games, their video and their recording."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tiltyard.actors.multi_agent.evaluator import EvaluationSpec, MultiAgentEvaluator
from tiltyard.actors.multi_agent.players import Lineup, PlayerSpec
from tiltyard.core.errors import BadInput
from tiltyard.core.options import option
from tiltyard.core.payloads import Broadcast, Weights
from tiltyard.envs.probe import Environment
from tiltyard.loop.backend import Role
from tiltyard.policies.blueprint import check_weights
from tiltyard.workloads.base import EvaluateOptions, StoredRun
from tiltyard.workloads.control.config import ControlRun
from tiltyard.workloads.control.lineup import LineupReader
from tiltyard.workloads.control.multi_agent import evaluation_spec, join_weights, lineup_evaluator
from tiltyard.workloads.control.named_policies import choose_policy, select_policy
from tiltyard.workloads.control.video import Scene, write_video


def prepare_games(
    config: ControlRun,
    environment: Environment,
    run: StoredRun,
    options: EvaluateOptions,
    recording: ExitStack,
) -> tuple[Role, Weights]:
    """Return the evaluator of a stored run, and the weights to give it."""
    lineup, weights = _stored_lineup(config, environment, run, options)
    spec = evaluation_spec(config, environment, lineup)
    if options.video is not None:
        broadcast = Broadcast(run.checkpoint.update, weights)
        write_video(
            config, partial(_first_game, config, environment, spec, broadcast), options.video
        )
    if options.record is not None:
        from tiltyard.workloads.control.recording import recorded  # It loads pyarrow.

        first, *others = _scored_players(lineup)
        if others:
            raise BadInput(f"A recording is of one policy. Name it with {option('policy')}.")
        own = replace(environment, spaces=first.spaces)
        taps: Any = recording.enter_context(recorded(config, own, options.record))
        spec = replace(spec, on_episode=taps.recorder.add_moves)
    return lineup_evaluator(config, environment, spec), weights


def _stored_lineup(
    config: ControlRun, environment: Environment, run: StoredRun, options: EvaluateOptions
) -> tuple[Lineup, Weights]:
    saved, given = run.checkpoint, run.overrides
    # A run that the user names now is read now, even if this one keeps an older copy of it.
    named = {*(config.eval.opponent or () if "eval.opponent" in given else ())}
    named |= {config.agents[key] for key in config.agents if f"agents.{key}" in given}
    reader = LineupReader(config, environment, saved, run.source, is_own=True, read_anew=named)
    only = options.policy and choose_policy(saved, options.policy, run.source, "")
    lineup = reader.lineup(config.eval.opponent or (), only)
    if options.baseline:
        stand_ins = {spec: PlayerSpec(spec.name, spec.spaces) for spec in _scored_players(lineup)}
        lineup = replace(lineup, seats=tuple(stand_ins.get(spec, spec) for spec in lineup.seats))
    parts = {name: select_policy(saved, name).weights for name in lineup.learners}
    for name, spec in lineup.learners.items():
        assert spec.blueprint
        check_weights(spec.blueprint.network(), parts[name], run.source)
    return lineup, join_weights(parts)


def _scored_players(lineup: Lineup) -> list[PlayerSpec]:
    return list(dict.fromkeys(lineup.seats[seat] for side in lineup.sides for seat in side))


@torch.no_grad()
def _first_game(
    config: ControlRun, environment: Environment, spec: EvaluationSpec, broadcast: Broadcast
) -> Generator[Scene, None, None]:
    envs = config.evaluation_envs[:1]
    with closing(
        MultiAgentEvaluator(environment, spec, envs, render_mode="rgb_array")
    ) as evaluator:
        evaluator.load(broadcast)
        env = evaluator.matches.all[0].game.env
        for _ in evaluator.first_game():
            yield env, env.render()
