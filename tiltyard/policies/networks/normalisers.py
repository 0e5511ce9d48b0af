"""Running scales for observations and rewards. Only the learner adds to them, each step once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Segment
from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.layouts import Packing

CLIP = 10.0
REWARD_SCALE = "reward_scale.deviation"  # This is the name of a `RewardScale` among the weights.


class RunningMoments(nn.Module):
    """The exact mean and variance of every row so far (Chan et al.'s merge), with no prior."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def add(self, rows: Array) -> None:
        """Merge these rows into the statistics."""
        if not len(rows):
            return
        self.count += len(rows)
        share = len(rows) / self.count
        mean, variance = (
            torch.as_tensor(moment, device=self.mean.device)
            for moment in (rows.mean(0, dtype=np.float64), rows.var(0, dtype=np.float64))
        )
        shift = mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)

    def mean_and_deviation(self) -> tuple[Array, Array]:
        """Return each column's mean and standard deviation, which is never 0."""
        return self.mean.cpu().numpy(), np.sqrt(self.variance.cpu().numpy() + 1e-8)


class ObservationNormaliser(nn.Module):
    """The observations' statistics, which are broadcast and saved as part of the network."""

    def __init__(self, layout: ObservationLayout, enabled: bool) -> None:
        super().__init__()
        self._measured = layout.measured()
        self._packing = Packing(layout)
        self.moments = RunningMoments(layout.size) if enabled else None

    def add(self, segment: Segment) -> None:
        """Merge the segment's valid observations into the statistics."""
        if self.moments is not None:
            for rows in self._packing.in_chunks(segment.observations[:-1][segment.valid]):
                self.moments.add(rows)

    def normalise(self, observations: Array) -> Array:
        """Return the observations standardised and clipped. Packed rows stay packed."""
        normalise, packing = self.frozen(), self._packing
        if self.moments is None or observations.dtype != np.uint8:
            return normalise(observations)
        chunks = packing.in_chunks(observations)
        return np.concatenate([packing.pack(normalise(rows)) for rows in chunks])

    def forward(self, features: Tensor) -> Tensor:
        """Do what `normalise` does in torch operations, with the statistics as constants."""
        if (scaling := self.scaling()) is None:
            return features
        shift, scale = (torch.as_tensor(array, device=features.device) for array in scaling)
        return ((features - shift) / scale).clamp(-CLIP, CLIP)

    def frozen(self) -> Callable[[Array], Array]:
        """Return a function that normalises, having read the statistics from the device once."""
        if (scaling := self.scaling()) is None:
            return lambda observations: observations
        shift, scale = scaling
        return lambda observations: ((observations - shift) / scale).clip(-CLIP, CLIP)

    def scaling(self) -> tuple[Array, Array] | None:
        """Return each feature's shift and scale, or None if normalising is off."""
        if self.moments is None:
            return None
        mean, deviation = self.moments.mean_and_deviation()
        shift, scale = np.where(self._measured, mean, 0), np.where(self._measured, deviation, 1)
        return shift.astype(np.float32), scale.astype(np.float32)


class RewardNormaliser(RunningMoments):
    """A scale for rewards: the running deviation of the discounted return."""

    def __init__(self, gamma: float) -> None:
        super().__init__(1)
        self._gamma = gamma
        self._returns: Any = 0.0  # Each environment's return is carried between segments.
        self._serials: Array | None = None

    def normalise(self, segment: Segment) -> Array:
        """Add the segment's returns to the statistics, and return its scaled rewards."""
        self.add_returns(segment)
        return self.scale(segment.rewards)

    def add_returns(self, segment: Segment) -> None:
        """Merge the segment's discounted returns into the statistics."""
        if np.ndim(self._returns):
            before = segment.runs_on_from(self._serials)
            self._returns = self._returns[before] * (before >= 0)
        self._serials = segment.serials
        returns = np.empty(segment.rewards.shape)
        going_on = ~segment.ended
        for step, rewards in enumerate(segment.rewards):
            returns[step] = self._gamma * self._returns + rewards
            self._returns = returns[step] * going_on[step]
        self.add(returns[segment.valid][:, None])

    def scale(self, rewards: Array) -> Array:
        """Return the rewards divided by the deviation and clipped, so that they keep their sign."""
        deviation = self.mean_and_deviation()[1].astype(np.float32)
        return np.asarray(rewards / deviation).clip(-CLIP, CLIP)


class RewardScale(nn.Module):
    """The unit of a critic that learns from normalised rewards, which is saved with its weights.

    A network holds it as `reward_scale`. Weights fit with or without it, since acting ignores it.
    """

    deviation: Tensor | None

    def __init__(self, enabled: bool) -> None:
        super().__init__()
        self.register_buffer("deviation", torch.zeros(()) if enabled else None)  # 0 is unknown.

    def record(self, normaliser: RewardNormaliser) -> None:
        """Note the deviation by which the learner now divides rewards."""
        if self.deviation is not None:
            self.deviation.fill_(float(normaliser.mean_and_deviation()[1][0]))

    def unscale(self, values: Array) -> Array:
        """Return the critic's values in the units of the rewards before normalising."""
        if self.deviation is None:
            return values
        if not self.deviation:
            raise BadInput(
                "This checkpoint has values for normalised rewards, but not their scale. Resume "
                "the run for an update, and load its last checkpoint."
            )
        return values * self.deviation.item()
