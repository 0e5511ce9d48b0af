"""PPO in a game, with the model of `tree_model.py`.

The loss and the update are PPO's own. Only the network and the distribution differ. On the CPU they
learn and explore in `kernels/`, which must give the same result.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core.payloads import Array, Segment, Settings
from tiltyard.core.spaces import Spaces
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.policy.kernels.passes import TreePasses
from tiltyard.monsters.policy.kernels.ppo import TreePPOKernel
from tiltyard.monsters.policy.tree_model import TreeDistribution, TreeModel
from tiltyard.policies.base import CollectMode, TraceableEvalMode
from tiltyard.policies.kernels.mlp import is_small
from tiltyard.policies.kernels.ppo import PPOBatch
from tiltyard.policies.networks.distributions import mask_logits
from tiltyard.policies.ppo import PPO, PPOConfig, PPOLearn, PPONetwork


class TreeNetwork(PPONetwork):
    """A `PPONetwork` whose actions are paths through a game's action tree."""

    model: TreeModel

    def __init__(self, model: nn.Module, config: PPOConfig, spaces: Spaces) -> None:
        # The declared ranges scale the features already.
        super().__init__(model, config.model_copy(update={"normalise_observations": False}), spaces)
        self.distribution = TreeDistribution(self.model.outline.tree)
        self.compiled = config.compiled and bool(config.hidden) and is_small(model)
        self._passes: TreePasses | None = None

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.forward(features)

    def log_probs_and_entropies(
        self, outputs: Tensor, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert masks is not None
        return self.distribution.log_probs_and_entropies(outputs, actions[:, 0].long(), masks)

    def use_kernels(self) -> None:
        """Let `choose` take the fast path, if the network is fit for it."""
        self._passes = TreePasses(self) if self.compiled else None

    def choose(
        self, observations: Array, masks: Array | None, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Return actions and log-probabilities: sampled with an `rng`, or else the likeliest."""
        if self._passes and masks is not None:
            actions, log_probs = self._passes.choose(observations, masks, rng)
        else:
            features = torch.from_numpy(observations)
            logits = self.model.logits(self.model.encode(features), features).numpy()
            actions, log_probs = self.distribution.choose(logits, masks, rng)
        return actions[:, None].astype(np.float32), log_probs


class TreeLearn(PPOLearn):
    """PPO's update, with the kernel of a game's network."""

    def _make_kernel(self) -> TreePPOKernel:
        return TreePPOKernel(self.network, self._start, self.config)

    def _make_batch(self, segment: Segment) -> tuple[PPOBatch, float | None]:
        batch, explained_variance = super()._make_batch(segment)
        if self._kernel:
            self._kernel.prepare(batch)
        return batch, explained_variance

    def _epoch(self, batch: Any, rows: Array, settings: Settings) -> Array:
        metrics = super()._epoch(batch, rows, settings)
        if self._kernel and self._start is not None:
            self._start_kls.append(torch.tensor(self._kernel.start_kl))
        return metrics


class TreeCollect(CollectMode[PPOConfig, TreeNetwork]):
    """PPO's exploration in a game, which samples a path level by level."""

    def setup(self) -> None:
        self.network.use_kernels()

    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        actions, log_probs = self.network.choose(observations, masks, self.rng)
        return actions, {"log_prob": log_probs}


class TreeEval(TraceableEvalMode[PPOConfig, TreeNetwork]):
    """PPO's evaluation in a game, which takes the likeliest node at each level."""

    def use_kernels(self) -> None:
        self.network.use_kernels()

    def act(self, observations: Array, masks: Array | None) -> Array:
        return self.network.choose(observations, masks, None)[0]

    def sample(self, observations: Array, masks: Array | None) -> Array:
        return self.network.choose(observations, masks, self.rng)[0]

    def values(self, observations: Array, masks: Array | None) -> Array:
        return self.network.reward_scale.unscale(self.network(self.tensor(observations))[1].numpy())

    def probabilities(self, observations: Array, masks: Array | None) -> Array:
        rows, paths = len(observations), self.spaces.action.options
        allowed = self.tensor(np.ones((rows, paths), bool) if masks is None else masks)
        outputs = self.network(self.tensor(observations))[0]
        log_probs, _ = self.network.distribution.log_probs_and_entropies(
            outputs.repeat_interleave(paths, 0),
            torch.arange(paths).repeat(rows),
            allowed.repeat_interleave(paths, 0),
        )
        return (log_probs.double().exp().reshape(rows, paths) * allowed).numpy()

    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        model, constant = self.network.model, partial(torch.as_tensor, device=features.device)
        outline, width = model.outline, model.outline.entity_width
        # Unlike `encode`, this keeps every slot, since a trace needs fixed shapes.
        entities = features[:, outline.entities].reshape(-1, SLOTS, width) * model.scale[:width]
        own = (features * model.scale)[:, outline.own]
        outputs = model.logits(torch.cat([own, model.pool(entities, own)], 1), features)
        nodes = len(outline.tree.nodes)
        scores = mask_logits(outputs[:, nodes:], masks)
        for level_nodes, through, places in outline.tree.upper_levels():
            best = scores[:, constant(through)].amax(2)
            chosen = (outputs[:, constant(level_nodes)] + best).argmax(1, keepdim=True)
            scores = mask_logits(scores, chosen == constant(places))
        leaves = outputs[:, nodes - len(outline.tree.paths) : nodes]
        return (leaves + scores).argmax(1, keepdim=True).float(), None


class TreePPO(PPO):
    """PPO with the default model of a game."""

    learn_mode = TreeLearn
    collect_mode = TreeCollect
    eval_mode = TreeEval

    def default_model(self) -> nn.Module:
        return TreeModel(self.config, self.spaces)

    def network(self, model: nn.Module) -> nn.Module:
        return TreeNetwork(model, self.config, self.spaces)

    def prefers_cpu(self, network: nn.Module) -> bool:
        return True
