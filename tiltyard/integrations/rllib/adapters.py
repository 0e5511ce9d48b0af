"""Adapters between our features and model outputs, and an RLModule's observations and actions."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ObservationLayout
from tiltyard.core.spaces.layouts import centre_and_scale
from tiltyard.core.spaces.trees import KeyPath, Leaf, Space, assemble, categories, leaves, pick


class FrozenFilter(nn.Module):
    """A `MeanStdFilter` as a checkpoint left it, with its statistics among the weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))
        self.clip = clip

    def forward(self, observations: Tensor) -> Tensor:
        return ((observations - self.mean) / self.deviation).clamp(-self.clip, self.clip).float()


class ObservationAdapter(nn.Module):
    """Turns our features into the observations that RLlib would give a module.

    Those are the raw values, or with `flatten` what `FlattenObservations` makes of them. `space` is
    the space of the result.
    """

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
        parts = {path: _unscaled(pick(nested, path), leaf) for path, leaf in self._leaves.items()}
        if self._flatten:  # RLlib sorts the keys, whatever the space's own order.
            rows = [parts[path].reshape(len(features), -1) for path in sorted(parts)]
            return self.filter(torch.cat(rows, dim=1))
        raw = (_raw(parts[path], leaf) for path, leaf in self._leaves.items())
        return self.filter(assemble(self._layout.space, raw))


def is_flat(space: Space | None) -> bool:
    """Return whether a space is a vector of floats."""
    return space is not None and holds_floats(space) and len(space.shape or ()) == 1


def holds_floats(space: Space) -> bool:
    """Return whether a space is a `Box` of floats."""
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f"


def _unscaled(features: Tensor, leaf: Leaf) -> Tensor:
    pixels = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and (leaf.high == 255).all()
    return (features * 255).round() if pixels else features


def _raw(features: Tensor, leaf: Leaf) -> Tensor:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, firsts = categories(leaf)
        chosen = torch.stack([part.argmax(1) for part in features.split(counts.tolist(), 1)], dim=1)
        return (chosen + chosen.new_tensor(firsts)).reshape(-1, *(leaf.shape or ()))
    # An embedding needs whole numbers. Bytes stay floats, which is all that a convolution takes.
    if holds_floats(leaf) or leaf.dtype == np.uint8:
        return features
    return features.to(torch.from_numpy(np.empty(0, leaf.dtype)).dtype)


class ActionAdapter(nn.Module):
    """Converts between RLlib's `action_dist_inputs` and the outputs of a PPO model.

    RLlib orders the parts of an action by their sorted keys, and gives each box as its means and
    then its log deviations. We put all logits first, then all means, then all log deviations. So
    ours = theirs[:, columns] * scales + shifts. `normalised` is RLlib's `normalize_actions`.
    """

    columns: Tensor
    scales: Tensor
    shifts: Tensor
    lows: Tensor  # This and `highs` bound the means, which RLlib does not do.
    highs: Tensor

    def __init__(self, space: Space, *, normalised: bool) -> None:
        super().__init__()
        parts = dict(leaves(space))
        columns = _rllib_columns(parts)
        boxes = {path: leaf for path, leaf in parts.items() if isinstance(leaf, spaces.Box)}
        logits = [_table(columns[path]) for path in parts if path not in boxes]
        pairs = [_box_tables(columns[path], box, normalised) for path, box in boxes.items()]
        means, log_stds = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        table = np.concatenate([*logits, *means, *log_stds])
        self.register_buffer("columns", torch.tensor(table[:, 0]).long(), persistent=False)
        for name, column in zip(("scales", "shifts", "lows", "highs"), table.T[1:], strict=True):
            self.register_buffer(name, torch.tensor(column).float(), persistent=False)

    def from_rllib(self, inputs: Tensor) -> Tensor:
        """Convert `action_dist_inputs` to our model's outputs."""
        return inputs[:, self.columns] * self.scales + self.shifts

    def to_rllib(self, outputs: Tensor, *, clipped: bool) -> Tensor:
        """Convert our model's outputs to `action_dist_inputs`, with bounded means if `clipped`."""
        inputs = (outputs - self.shifts) / self.scales
        if clipped:
            inputs = inputs.clamp(self.lows, self.highs)
        return inputs[:, self.columns.argsort()]


def refuse_offsets(space: Space) -> None:
    """Refuse a discrete space with a `start`, since RLlib always counts options from 0."""
    for _, leaf in leaves(space):
        if not isinstance(leaf, spaces.Box) and categories(leaf)[1].any():
            raise BadInput(f"RLlib ignores the start of {leaf}, so the two would not act alike.")


def _rllib_columns(parts: dict[KeyPath, Leaf]) -> dict[KeyPath, Array]:
    """Return the columns of `action_dist_inputs` that each part of an action has."""
    paths = sorted(parts)
    ends = np.cumsum([_width(parts[path]) for path in paths])
    return dict(zip(paths, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


def _width(leaf: Leaf) -> int:
    if len(leaf.shape or ()) <= 1:
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            return int(categories(leaf)[0].sum())
        if isinstance(leaf, spaces.Box) and leaf.dtype in (np.float32, np.float64):
            return 2 * leaf.low.size
    raise BadInput(
        f"RLlib has no distribution for actions in {leaf}. It takes Discrete, and MultiDiscrete "
        "and float Box of one dimension."
    )


def _box_tables(columns: Array, box: spaces.Box, normalised: bool) -> tuple[Array, Array]:
    """Return the rows for a box's means, and those for its log deviations."""
    means, log_stds = np.split(columns, 2)
    centre, scale = centre_and_scale(box)
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    if normalised and box.is_bounded():  # RLlib stretches [-1, 1] over it, as we do.
        if not np.allclose(2 * scale, high - low):
            raise BadInput(
                f"RLlib would stretch actions over all of {box}. Make those bounds infinite."
            )
        return _table(means), _table(log_stds)
    scale = np.where(scale > 0, scale, 1)
    return (
        _table(means, 1 / scale, -centre / scale, low, high),
        _table(log_stds, shift=-np.log(scale)),
    )


def _table(
    columns: Array,
    scale: Array | float = 1,
    shift: Array | float = 0,
    low: Array | float = -np.inf,
    high: Array | float = np.inf,
) -> Array:
    return np.stack(np.broadcast_arrays(columns, scale, shift, low, high), axis=1)
