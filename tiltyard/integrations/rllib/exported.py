"""The RLModule that a run is exported as. Its code travels in the checkpoint, with all it uses."""

import copy
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import convert_to_numpy
from torch import Tensor, nn

from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.core.spaces.trees import leaves, pick
from tiltyard.envs.masks import find_mask
from tiltyard.integrations.rllib.actions import ActionColumns
from tiltyard.policies.distributions import MASKED_LOGIT, log_stds_of

Batch = dict[str, Any]


class ExportedPolicy(nn.Module):
    """From raw observations, by the same code as `Agent.act`, to RLlib's `action_dist_inputs`."""

    def __init__(self, network: Any, spaces: Spaces) -> None:
        """Takes a PPO or DQN network apart, to leave behind what only training needs."""
        super().__init__()
        self.spaces = spaces
        self.normaliser = network.normaliser
        self.model = network.model
        self.log_std = getattr(network, "log_std", None)  # a Q-network has none
        self.actions = ActionColumns(spaces.action.space, normalised=True)

    def forward(
        self, batch: Batch, *, clipped: bool = False, is_acting: bool = True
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
        route, _ = next(leaves(layout.space))
        features = layout.encode_batch(observations, len(pick(observations, route)))
        return torch.tensor(self.normaliser.normalise(features), device=self.actions.places.device)

    def _outputs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        layout, answer = self.spaces.action, self.model.eval()(features)
        if self.log_std is None:
            return answer, answer.amax(1)
        outputs, values = answer
        log_stds = log_stds_of(layout, outputs, self.log_std).expand(len(outputs), -1)
        return torch.cat([outputs[:, : layout.size], log_stds], dim=1), values.reshape(-1)

    def _masked(self, outputs: Tensor, mask: Any) -> Tensor:
        allowed = self.spaces.action.encode_masks(mask, len(outputs))
        forbidden = torch.zeros_like(outputs, dtype=torch.bool)
        forbidden[:, : allowed.shape[1]] = torch.tensor(~allowed)
        return outputs.masked_fill(forbidden, MASKED_LOGIT)


class TiltyardModule(TorchRLModule, ValueFunctionAPI):
    def setup(self) -> None:
        config: Any = self.model_config
        self.policy = copy.deepcopy(config["policy"])
        spaces, space = self.policy.spaces, self.policy.spaces.action.space
        self.mask_width = spaces.action.options if spaces.masked else 0
        self.action_dist_cls = Catalog._get_dist_cls_from_action_space(space, framework="torch")

    def _forward(self, batch: Batch, **_: Any) -> Batch:
        return {Columns.ACTION_DIST_INPUTS: self.policy(batch)[0]}

    def _forward_inference(self, batch: Batch, **_: Any) -> Batch:
        with torch.no_grad():
            return {Columns.ACTION_DIST_INPUTS: self.policy(batch, clipped=True)[0]}

    def compute_values(self, batch: Batch, embeddings: Any = None) -> Any:
        return self.policy(batch, is_acting=False)[1]
