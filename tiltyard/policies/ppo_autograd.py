"""PPO's general path, for any model and device. It defines what `ppo_kernel` must compute."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.payloads import Array, Settings
from tiltyard.policies import objectives
from tiltyard.policies.graphs import Graphed, upload
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.ppo_kernel import Batch
from tiltyard.policies.vision import unpacked

if TYPE_CHECKING:
    from tiltyard.policies.ppo import PPOLearn


class AutogradEpochs:
    graphable = True

    def __init__(self, mode: "PPOLearn") -> None:
        self._mode = mode
        self._graphed = self.graphable and mode.device == "cuda" and mode.team.size == 1
        self.optimiser = ClippedAdam(
            mode.network, mode.config.max_grad_norm, mode.team, self._graphed
        )
        self.step = Graphed(self._step) if self._graphed else self._step

    def hold(self, column: Array) -> Tensor:
        return upload(column, self._mode.device)

    def features(self, held: Tensor) -> Tensor:
        return unpacked(self._mode.packing, held)

    @torch.no_grad()
    def values(self, features: Tensor) -> Array:
        mode, own = self._mode, self._mode.team.share(len(features))
        pieces = features[own].split(max(mode.config.minibatch, 256))
        found = [mode.network(self.features(piece.clone()))[1] for piece in pieces if len(piece)]
        nothing = features.new_zeros(0, dtype=torch.float32)
        values = mode.team.gather(torch.cat([nothing, *found]), own, len(features))
        return values.cpu().numpy()

    def run(self, batch: Batch, order: Array, bounds: Array, settings: Settings) -> Array:
        """One epoch. Returns the mean of each of `MEASURES`."""
        terms = self.terms(settings)
        steps = [
            self.step(terms, weights, *(None if one is None else one[rows] for one in batch))[0]
            for rows, weights in zip(*map(self.hold, self._deal(order, bounds)), strict=True)
        ]
        return self.mean(steps)

    def terms(self, settings: Settings) -> Tensor:
        return self.hold(np.array([settings[name] for name in self._mode.settings], np.float32))

    def mean(self, steps: list[Tensor]) -> Array:
        measures = torch.stack(steps).mean(0)
        self._mode.team.sum(measures[:-1])  # the norm is that of the summed gradient already
        return measures.cpu().numpy()

    def _deal(self, order: Array, bounds: Array) -> tuple[Array, Array]:
        """This learner's rows of each minibatch, and their weights: 0 pads all to one shape."""
        team, largest = self._mode.team, int(np.diff(bounds).max())
        width = self._mode.config.minibatch if self._graphed else -(-largest // team.size)
        rows = np.full((len(bounds) - 1, width), order[0])
        weights = np.zeros(rows.shape, np.float32)
        for place, (first, last) in enumerate(pairwise(bounds)):
            own = order[first:last][team.share(last - first)]
            rows[place, : len(own)], weights[place, : len(own)] = own, 1 / (last - first)
        return rows, weights

    def _step(self, terms: Tensor, weights: Tensor, *columns: Any) -> tuple[Tensor]:
        batch: Any = Batch(*columns)
        outputs, values = self._mode.network(self.features(batch.features))
        return (self.descend(outputs, values, batch, terms, weights),)

    def descend(
        self, outputs: Tensor, values: Tensor, batch: Batch, terms: Tensor, weights: Tensor
    ) -> Tensor:
        settings = dict(zip(self._mode.settings, terms, strict=True))
        measures = self._losses(outputs, values, batch, settings) @ weights
        norm = self.optimiser.step(measures[0], settings["lr"])
        return torch.cat([measures.detach(), norm[None]])

    def _losses(
        self, outputs: Tensor, values: Tensor, batch: Any, settings: Mapping[str, Tensor]
    ) -> Tensor:
        """[measures, rows]"""
        network, config = self._mode.network, self._mode.config
        log_probs, entropy = network.log_probs_and_entropies(outputs, batch.actions, batch.masks)
        limit = objectives.MAX_LOG_RATIO
        log_ratios = (log_probs - batch.log_probs).clamp(-limit, limit)
        ratios, kl = log_ratios.exp(), objectives.kl_estimate(log_ratios)
        policy = objectives.clipped_surrogate(ratios, batch.advantages, settings["clip"])
        value = objectives.value_loss(values, batch.returns, batch.values, config.value_clip)
        loss = policy + config.value_coef * value - settings["entropy_coef"] * entropy
        clipped = ((ratios - 1).abs() > settings["clip"]).float()
        return torch.stack([loss + settings["kl_coef"] * kl, policy, value, entropy, kl, clipped])
