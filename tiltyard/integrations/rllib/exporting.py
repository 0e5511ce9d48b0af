"""Exports a control policy for `RLModule.from_checkpoint`, which then needs no Tiltyard.

The module's code travels in the checkpoint, with all the code that it uses.
"""

import copy
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import torch
from ray import cloudpickle
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import convert_to_numpy
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.core.spaces.trees import leaves, pick
from tiltyard.envs.wrappers import find_mask
from tiltyard.integrations.rllib.model import (
    ActionAdapter,
    refuse_offsets,
    silence_config_deprecation,
)
from tiltyard.policies.base import EvalMode
from tiltyard.policies.bc import BCEval
from tiltyard.policies.dqn import DQNEval
from tiltyard.policies.networks.distributions import MASKED_LOGIT, row_log_stds
from tiltyard.policies.ppo import PPOEval
from tiltyard.policies.ppo_lstm import RecurrentEval
from tiltyard.policies.twin_critics import TwinCriticEval

_Batch = dict[str, Any]


def write_module(mode: EvalMode[Any, Any], out: Path) -> None:
    """Save the policy of an eval mode in `out`, as an RLModule's checkpoint."""
    spaces = mode.spaces
    _refuse_unsupported(mode)
    silence_config_deprecation()
    module = TiltyardModule(
        observation_space=spaces.observation.space,
        action_space=spaces.action.space,
        model_config={"policy": ExportedPolicy(mode.network, spaces, type(mode) is not BCEval)},
    )
    _warn_of_masks(spaces)
    with _pickle_by_value():
        try:
            module.save_to_path(out)
        except (TypeError, pickle.PicklingError) as error:
            raise BadInput(f"The model holds something that cannot be pickled: {error}") from None


def _refuse_unsupported(mode: EvalMode[Any, Any]) -> None:
    if type(mode) is RecurrentEval:
        raise BadInput("A policy with a memory cannot be written as an RLModule.")
    if type(mode) is TwinCriticEval:
        raise BadInput(f"An RLModule can hold ppo, dqn or bc. Export {mode.config.name} as ONNX.")
    if type(mode) not in (PPOEval, DQNEval, BCEval):
        raise BadInput(
            f"This {mode.config.name} policy has an eval mode of its own ({type(mode).__name__}). "
            "Only plain ppo, dqn and bc can be written as an RLModule."
        )
    if type(mode) is DQNEval and len(mode.spaces.action.choices) > 1:
        raise BadInput(
            "This DQN values each combination of several choices, and RLlib takes each apart."
        )
    refuse_offsets(mode.spaces.action.space)


def _warn_of_masks(spaces: Spaces) -> None:
    space = spaces.observation.space
    observes_mask = isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces
    if spaces.masked and not observes_mask:
        warnings.warn(
            f"This policy learned with masks that are not in the observation, and RLlib passes on "
            f"no others. Put them in each batch, as {MASK_KEY}.",
            stacklevel=1,
        )


@contextmanager
def _pickle_by_value() -> Iterator[None]:
    """Pickle our code by value, so the folder needs no Tiltyard, and no release can break it."""
    package = sys.modules["tiltyard"]
    cloudpickle.register_pickle_by_value(package)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(package)


class ExportedPolicy(nn.Module):
    """Maps raw observations to RLlib's `action_dist_inputs`, by the same code as `Agent.act`."""

    def __init__(self, network: Any, spaces: Spaces, has_values: bool) -> None:
        # The PPO or DQN network is taken apart, to leave behind what only training needs.
        super().__init__()
        self.spaces, self.has_values = spaces, has_values
        self.normaliser = network.normaliser
        self.model = network.model
        self.log_std = getattr(network, "log_std", None)  # A Q-network has none.
        self.actions = ActionAdapter(spaces.action.space, normalised=True)

    def forward(
        self, batch: _Batch, *, clipped: bool = False, is_acting: bool = True
    ) -> tuple[Tensor, Tensor]:
        observations = convert_to_numpy(batch[Columns.OBS])
        outputs, values = self._outputs(self._features(observations))
        mask = find_mask(observations, batch)
        if mask is None and self.spaces.masked and is_acting:
            raise ValueError(
                f"This policy learned with masks, and would take forbidden actions without one. "
                f"Put it in the batch, as {MASK_KEY}."
            )
        if mask is not None and self.spaces.action.choices:
            outputs = self._masked(outputs, convert_to_numpy(mask))
        return self.actions.to_rllib(outputs, clipped=clipped), values

    def _features(self, observations: Any) -> Tensor:
        layout = self.spaces.observation
        path, _ = next(leaves(layout.space))
        features = layout.encode_batch(observations, len(pick(observations, path)))
        return torch.tensor(self.normaliser.normalise(features), device=self.actions.columns.device)

    def _outputs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        layout, output = self.spaces.action, self.model.eval()(features)
        if self.log_std is None:
            return output, output.amax(1)
        outputs, values = output
        log_stds = row_log_stds(layout, outputs, self.log_std).expand(len(outputs), -1)
        return torch.cat([outputs[:, : layout.size], log_stds], dim=1), values.reshape(-1)

    def _masked(self, outputs: Tensor, mask: Any) -> Tensor:
        allowed = self.spaces.action.encode_masks(mask, len(outputs))
        forbidden = torch.zeros_like(outputs, dtype=torch.bool)
        forbidden[:, : allowed.shape[1]] = torch.tensor(~allowed)
        return outputs.masked_fill(forbidden, MASKED_LOGIT)


class TiltyardModule(TorchRLModule, ValueFunctionAPI):
    """The RLModule that a run is exported as."""

    def setup(self) -> None:
        config: Any = self.model_config
        self.policy = copy.deepcopy(config["policy"])
        spaces, space = self.policy.spaces, self.policy.spaces.action.space
        self.mask_width = spaces.action.options if spaces.masked else 0
        # A catalog refuses some observation spaces, and the distribution does not depend on them.
        catalog = Catalog(gymnasium.spaces.Box(0, 1), space, {})
        self.action_dist_cls = catalog.get_action_dist_cls("torch")

    def _forward(self, batch: _Batch, **_: Any) -> _Batch:
        return {Columns.ACTION_DIST_INPUTS: self.policy(batch)[0]}

    def _forward_inference(self, batch: _Batch, **_: Any) -> _Batch:
        with torch.no_grad():
            return {Columns.ACTION_DIST_INPUTS: self.policy(batch, clipped=True)[0]}

    def compute_values(self, batch: _Batch, embeddings: Any = None) -> Any:
        if not self.policy.has_values:
            raise ValueError("A clone has no critic. Train ppo from it, and export that run.")
        return self.policy(batch, is_acting=False)[1]
