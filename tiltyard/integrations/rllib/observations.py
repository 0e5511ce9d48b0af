"""From our features to the observations that RLlib would give a module."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.trees import Leaf, Space, assemble, categories, leaves, pick


class FrozenFilter(nn.Module):
    """A `MeanStdFilter` as a checkpoint left it. Its statistics are among the weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))
        self.clip = clip

    def forward(self, observations: Tensor) -> Tensor:
        return ((observations - self.mean) / self.deviation).clamp(-self.clip, self.clip).float()


class RllibObservations(nn.Module):
    """Raw values, or with `flatten` those of `FlattenObservations`. `space` is what comes out."""

    def __init__(self, layout: ObservationLayout, flatten: bool, filter_clip: float | None) -> None:
        super().__init__()
        self._layout = layout
        self._leaves = dict(leaves(layout.space))
        self._flatten = flatten and not is_flat(layout.space)
        self.space = spaces.Box(-np.inf, np.inf, (layout.size,)) if self._flatten else layout.space
        self.filter: nn.Module = nn.Identity()
        if filter_clip is not None:
            if not holds_floats(self.space):
                raise BadInput(f"A MeanStdFilter needs a Box of floats, not {self.space}.")
            self.filter = FrozenFilter(self.space.shape or (), filter_clip)
            self.space = spaces.Box(-filter_clip, filter_clip, self.space.shape)

    def forward(self, features: Tensor) -> Any:
        nested = self._layout.unflatten(features)
        parts = {
            route: _unscaled(pick(nested, route), leaf) for route, leaf in self._leaves.items()
        }
        if self._flatten:  # in the order of the sorted keys, whatever the space's own
            rows = [parts[route].reshape(len(features), -1) for route in sorted(parts)]
            return self.filter(torch.cat(rows, dim=1))
        raw = (_raw(parts[route], leaf) for route, leaf in self._leaves.items())
        return self.filter(assemble(self._layout.space, raw))


def is_flat(space: Space | None) -> bool:
    return space is not None and holds_floats(space) and len(space.shape or ()) == 1


def holds_floats(space: Space) -> bool:
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f"


def _unscaled(features: Tensor, leaf: Leaf) -> Tensor:
    pixels = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and (leaf.high == 255).all()
    return (features * 255).round() if pixels else features


def _raw(features: Tensor, leaf: Leaf) -> Tensor:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, firsts = categories(leaf)
        chosen = torch.stack([one.argmax(1) for one in features.split(counts.tolist(), 1)], dim=1)
        return (chosen + chosen.new_tensor(firsts)).reshape(-1, *(leaf.shape or ()))
    # An embedding needs whole numbers. Bytes stay floats, which is all that a convolution takes.
    if holds_floats(leaf) or leaf.dtype == np.uint8:
        return features
    return features.to(torch.from_numpy(np.empty(0, leaf.dtype)).dtype)
