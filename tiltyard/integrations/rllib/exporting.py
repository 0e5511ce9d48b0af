"""A control policy as a folder that `RLModule.from_checkpoint` loads, with or without Tiltyard."""

import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
from ray import cloudpickle

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.integrations.rllib.actions import refuse_offsets
from tiltyard.integrations.rllib.exported import ExportedPolicy, TiltyardModule
from tiltyard.integrations.rllib.maker import skip_false_deprecation
from tiltyard.monsters.policy.tree_ppo import TreeEval
from tiltyard.policies.base import EvalMode
from tiltyard.policies.dqn import DQNEval
from tiltyard.policies.ppo import PPOEval
from tiltyard.policies.ppo_lstm import RecurrentEval


def write_module(mode: EvalMode[Any, Any], out: Path) -> None:
    spaces = mode.spaces
    _refuse_other_ways_to_act(mode)
    skip_false_deprecation()
    module = TiltyardModule(
        observation_space=spaces.observation.space,
        action_space=spaces.action.space,
        model_config={"policy": ExportedPolicy(mode.network, spaces)},
    )
    _warn_of_masks(spaces)
    with _pickling_our_code():
        try:
            module.save_to_path(out)
        except (TypeError, pickle.PicklingError) as error:
            raise BadInput(f"The model holds something that cannot be pickled: {error}") from None


def _refuse_other_ways_to_act(mode: EvalMode[Any, Any]) -> None:
    if type(mode) is RecurrentEval:
        raise BadInput("A policy with a memory cannot be written as an RLModule.")
    if type(mode) is TreeEval:
        raise BadInput("A game's policy chooses level by level, which an RLModule cannot.")
    if type(mode) not in (PPOEval, DQNEval):
        raise BadInput(
            f"{mode.config.name} has an eval mode of its own. Only those of ppo and dqn can be "
            "written as an RLModule."
        )
    if type(mode) is DQNEval and len(mode.spaces.action.choices) > 1:
        raise BadInput(
            "This DQN values each combination of several choices, and RLlib takes each apart."
        )
    refuse_offsets(mode.spaces.action.space)


def _warn_of_masks(spaces: Spaces) -> None:
    space = spaces.observation.space
    if spaces.masked and not (
        isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces
    ):
        warnings.warn(
            f"This policy learned with masks that are not in the observation, and RLlib passes on "
            f"no others. Put them in each batch, as {MASK_KEY}.",
            stacklevel=1,
        )


@contextmanager
def _pickling_our_code() -> Iterator[None]:
    """By value, so the folder needs no Tiltyard, and no later release can break it."""
    package = sys.modules["tiltyard"]
    cloudpickle.register_pickle_by_value(package)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(package)
