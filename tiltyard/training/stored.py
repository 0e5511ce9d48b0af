"""A finished or live run, opened for use: `tiltyard.load` and `tiltyard.evaluate`. No Ray."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array, Broadcast
from tiltyard.core.spaces import Spaces
from tiltyard.envs.masks import find_mask
from tiltyard.integrations.rllib.bridge import RLLIB
from tiltyard.loop.config import ControlRun, GameTextRun, RunConfig, TextRun
from tiltyard.loop.local import Globals, call_once
from tiltyard.monsters.pipeline.distil_plan import moments_if_any, tutored
from tiltyard.monsters.policy.distil import DistilConfig
from tiltyard.monsters.runtime.bundle import is_bundle
from tiltyard.monsters.workload import evaluate_bundle, evaluate_function, evaluate_in_game
from tiltyard.policies.base import EvalMode
from tiltyard.policies.blueprint import Blueprint, check_weights, write_weights
from tiltyard.policies.random_policy import RandomPolicy
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import RLLIB_PREFIX as RLLIB_PREFIX
from tiltyard.training.keys import Overrides, read_overrides
from tiltyard.training.opening import NO_ENV, open_run, with_its_own_files
from tiltyard.workloads.control.fitting import find_environment
from tiltyard.workloads.control.plan import evaluator_role
from tiltyard.workloads.control.video import record_episode
from tiltyard.workloads.text.workload import TextAgent, evaluate_text

BASELINES = ("random", "script")


class Agent:
    """A trained policy. It takes raw observations, and gives the environment's own actions."""

    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        self._mode = mode

    @torch.no_grad()
    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Give `action_mask` if the environment keeps it outside the observation."""
        spaces = self._mode.spaces
        features = np.empty((1, spaces.observation.size), np.float32)
        spaces.observation.encode(observation, features[0])
        if not np.isfinite(features).all():
            feature = int(np.isfinite(features[0]).argmin())
            raise BadInput(
                f"The {spaces.observation.field_at(feature)} holds {features[0, feature]}."
            )
        masks = self._masks(find_mask(observation, None) if action_mask is None else action_mask)
        return spaces.action.decode(self._mode.act(features, masks))[0]

    def _masks(self, mask: Any) -> Array | None:
        spaces = self._mode.spaces
        if mask is None or not spaces.action.choices:
            if spaces.masked:
                raise BadInput(
                    "This policy learned with masks, and without one may take a forbidden action. "
                    "Give act an action_mask, which may allow every action."
                )
            return None
        masks = spaces.action.encode_masks(mask, 1)
        if spaces.action.dead_ends(masks).any():
            raise BadInput("The action mask allows no action.")
        return masks

    def reset(self) -> None:
        """Before each episode, for a policy that remembers."""
        self._mode.reset()


def load(
    run: str | os.PathLike[str], overrides: Overrides = None, *, checkpoint: str = "best"
) -> Any:
    """The best checkpoint's policy, or the last one's where there is no best.

    An `Agent`, or for a language model a `TextAgent`.
    """
    config, saved = open_run(run, overrides, checkpoint)
    if isinstance(config, TextRun):
        with Globals().in_use():
            return TextAgent(config, saved.weights, os.fspath(run))
    return Agent(trained_mode(config, saved, os.fspath(run)))


def trained_mode(config: RunConfig, saved: Checkpoint, source: str) -> EvalMode[Any, Any]:
    spaces = Spaces.from_json(saved.spaces)
    with Globals().in_use():
        mode = Blueprint.of(config.policy, spaces, RLLIB.adapt_model).eval_mode()
    check_weights(mode.network, saved.weights, source)
    write_weights(mode.network, saved.weights)
    return mode


def evaluate(
    run: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    episodes: int | None = None,
    checkpoint: str = "best",
    video: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
) -> Evaluation:
    """Plays the run's own evaluation episodes, or those of another `seed` or `env.kwargs`.

    A `baseline` plays them in the policy's place: `random`, or a game's own `script`.
    """
    if (baseline := baseline and baseline.lower()) not in (None, *BASELINES):
        raise unknown_name("baseline", str(baseline), BASELINES)
    changes = read_overrides(overrides) | ({} if episodes is None else {"eval.episodes": episodes})
    is_ours = not os.fspath(run).startswith(RLLIB_PREFIX) and RunFolder(run).has_begun()
    if not is_ours and is_bundle(run):
        if baseline or video or checkpoint != "best":
            raise BadInput(f"For a baseline, a video or a checkpoint, give {run}/origin.")
        return evaluate_bundle(run, changes)
    stage = RunFolder.existing(run) if is_ours else None
    if stage and {"generate", "curate"} & stage.read_config().keys():
        if baseline or video or checkpoint != "best":
            raise BadInput(f"{stage.location} has no weights, no baseline and no video.")
        return evaluate_function(stage, changes)
    untouched = checkpoint == "untouched"
    config, saved = open_run(run, changes, "best" if untouched else checkpoint, needs_env=True)
    if isinstance(config, ControlRun):
        if untouched:
            raise BadInput("Only a language model has an untouched checkpoint. Give best or last.")
        config = with_its_own_files(config, run, changes)
        return _play(config, saved, os.fspath(run), video, baseline)
    assert isinstance(config, TextRun)
    if baseline:
        raise BadInput("A language model's baseline is --checkpoint untouched.")
    if video is not None:
        raise BadInput("A text task has no video. Its report shows some answers.")
    with Globals().in_use():
        weights = None if untouched else saved.weights
        source = os.fspath(run)
        if isinstance(config, GameTextRun):
            return evaluate_in_game(with_its_own_files(config, run, changes), weights, source)
        return evaluate_text(config, weights, source)


def _play(
    config: ControlRun,
    saved: Checkpoint,
    source: str,
    video: str | os.PathLike[str] | None,
    baseline: str | None,
) -> Evaluation:
    if config.env.id == NO_ENV:
        raise BadInput(f"{source} names no environment that can be made here: give env.id=...")
    with Globals().in_use():
        untimed = config.changed("collect", timeout=None)
        environment = find_environment(untimed, RLLIB, None if baseline else saved, source)
        if isinstance(config.policy, DistilConfig):
            environment = replace(environment, lessons=())
        if baseline == "script":
            environment = environment.scripted()
        if baseline:
            blueprint = Blueprint(RandomPolicy(config.policy, environment.spaces), None)
            saved = replace(saved, weights={})
        else:
            blueprint = Blueprint.of(config.policy, environment.spaces, RLLIB.adapt_model)
            check_weights(blueprint.network(), saved.weights, source)
        if video is not None:
            record_episode(config, environment, blueprint, saved.weights, Path(video))
        role = evaluator_role(config, environment, blueprint)
        if isinstance(config.policy, DistilConfig) and not baseline:
            role = tutored(role, moments_if_any(config, environment))
    evaluation: Evaluation = call_once(role, "evaluate", Broadcast(saved.update, saved.weights))
    return evaluation
