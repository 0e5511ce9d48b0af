"""An RLModule as the model of our PPO. Its class, and so its sharing of layers, is kept."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch import torch_distribution
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.integrations.rllib.actions import ActionColumns
from tiltyard.integrations.rllib.observations import RllibObservations
from tiltyard.policies.distributions import log_probs_and_entropies

_DISTRIBUTIONS = (
    torch_distribution.TorchCategorical,
    torch_distribution.TorchDiagGaussian,
    torch_distribution.TorchMultiCategorical,
    torch_distribution.TorchMultiDistribution,
)


class ModuleModel(nn.Module):
    def __init__(
        self, module: Any, observations: RllibObservations, actions: ActionColumns
    ) -> None:
        super().__init__()
        self.module = module
        self.observations = observations
        self.actions = actions

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        answer, values = self._run(features)
        return self.actions.from_rllib(answer[Columns.ACTION_DIST_INPUTS]), values

    def _run(self, features: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Not through `forward_train`, which would turn dropout on."""
        module, batch = self.module, self._batch(features)
        if isinstance(batch[Columns.OBS], dict):
            # As in RLlib's learner, values come first: its masking module unpacks the batch there.
            values = module.compute_values(batch)
            return module._forward_train(batch), values
        answer = module._forward_train(batch)
        return answer, module.compute_values(batch, embeddings=answer.get(Columns.EMBEDDINGS))

    def _batch(self, features: Tensor) -> dict[str, Any]:
        batch = {Columns.OBS: self.observations(features)}
        # An export of ours insists on a mask, and here the policy applies the true one afterwards.
        if width := getattr(self.module, "mask_width", 0):
            batch[MASK_KEY] = features.new_ones(len(features), width)
        return batch

    @torch.no_grad()
    def check(self, spaces: Spaces) -> None:
        """Refuses a module that would act otherwise here than in RLlib."""
        self.eval()
        if self.module.is_stateful():
            raise self._refusal("is recurrent, and PPO here keeps no state between steps")
        if not isinstance(self.module, ValueFunctionAPI):
            raise self._refusal("has no critic: PPO needs ValueFunctionAPI's compute_values")
        self._check_outputs(torch.zeros(2, spaces.observation.size))
        self._check_distributions(spaces)

    def _check_outputs(self, features: Tensor) -> None:
        acting = self.module.forward_inference(self._batch(features))
        if Columns.ACTIONS in acting or Columns.ACTION_DIST_INPUTS not in acting:
            raise self._refusal("should give action_dist_inputs, and not choose its own actions")
        inputs = acting[Columns.ACTION_DIST_INPUTS]
        wanted = (2, len(self.actions.places))
        if inputs.shape != wanted:
            raise self._refusal(f"gives action_dist_inputs of {tuple(inputs.shape)}, not {wanted}")
        learning = self._run(features)[0].get(Columns.ACTION_DIST_INPUTS)
        if learning is None or not torch.allclose(inputs, learning, atol=1e-5, equal_nan=True):
            raise self._refusal("gives other action_dist_inputs in training than in inference")

    def _check_distributions(self, spaces: Spaces) -> None:
        module = self.module
        for kind in (module.get_inference_action_dist_cls(), module.get_train_action_dist_cls()):
            # RLlib binds a space's sizes to a distribution by subclassing it.
            plain = kind.__base__ if kind.__name__.endswith("Partial") else kind
            if plain not in _DISTRIBUTIONS or not self._has_our_entropy(kind, spaces):
                raise self._refusal(
                    f"draws from a {plain.__name__} of its own kind, and PPO here only from "
                    "categorical and Gaussian distributions"
                )

    def _has_our_entropy(self, kind: Any, spaces: Spaces) -> bool:
        """Finds what a type does not show: a temperature, or an unusual part in a nested one."""
        layout, places = spaces.action, self.actions.places
        inputs = torch.linspace(-1, 2, len(places))[None]
        no_offset = torch.zeros(layout.continuous)
        actions = torch.zeros(1, layout.width)
        _, ours = log_probs_and_entropies(layout, inputs[:, places], no_offset, actions, None)
        try:
            return torch.allclose(kind.from_logits(inputs).entropy(), ours, rtol=1e-4, atol=1e-4)
        except (ValueError, RuntimeError):  # it has none
            return False

    def _refusal(self, reason: str) -> BadInput:
        return BadInput(f"The RLModule {type(self.module).__name__} {reason}.")
