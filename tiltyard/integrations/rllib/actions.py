"""Between RLlib's `action_dist_inputs` and the outputs of a PPO model.

RLlib takes the parts of an action in the order of their sorted keys, each box as its means and
then its log deviations. Here all logits come first, then all means, then all log deviations.
"""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces.actions import centre_and_scale
from tiltyard.core.spaces.trees import KeyPath, Leaf, Space, categories, leaves


class ActionColumns(nn.Module):
    """ours = theirs[:, places] * scales + shifts. `normalised` is RLlib's `normalize_actions`."""

    places: Tensor
    scales: Tensor
    shifts: Tensor
    lows: Tensor  # with `highs`: the bounds on means that RLlib does not apply, in our order
    highs: Tensor

    def __init__(self, space: Space, *, normalised: bool) -> None:
        super().__init__()
        parts = dict(leaves(space))
        places = _places(parts)
        boxes = {route: leaf for route, leaf in parts.items() if isinstance(leaf, spaces.Box)}
        logits = [_columns(places[route]) for route in parts if route not in boxes]
        pairs = [_box_columns(places[route], box, normalised) for route, box in boxes.items()]
        table = np.concatenate([*logits, *(one[0] for one in pairs), *(one[1] for one in pairs)])
        self.register_buffer("places", torch.tensor(table[:, 0]).long(), persistent=False)
        for name, column in zip(("scales", "shifts", "lows", "highs"), table.T[1:], strict=True):
            self.register_buffer(name, torch.tensor(column).float(), persistent=False)

    def from_rllib(self, inputs: Tensor) -> Tensor:
        return inputs[:, self.places] * self.scales + self.shifts

    def to_rllib(self, outputs: Tensor, *, clipped: bool) -> Tensor:
        inputs = (outputs - self.shifts) / self.scales
        if clipped:
            inputs = inputs.clamp(self.lows, self.highs)
        return inputs[:, self.places.argsort()]


def refuse_offsets(space: Space) -> None:
    """RLlib counts options from 0, whatever the space says."""
    for _, leaf in leaves(space):
        if not isinstance(leaf, spaces.Box) and categories(leaf)[1].any():
            raise BadInput(f"RLlib ignores the start of {leaf}, so the two would not act alike.")


def _places(parts: dict[KeyPath, Leaf]) -> dict[KeyPath, Array]:
    """Of each part, among RLlib's columns."""
    routes = sorted(parts)
    ends = np.cumsum([_width(parts[route]) for route in routes])
    return dict(zip(routes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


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


def _box_columns(places: Array, box: spaces.Box, normalised: bool) -> tuple[Array, Array]:
    """For its means, and for its log deviations."""
    means, log_stds = np.split(places, 2)
    middle, reach = centre_and_scale(box)
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    if normalised and box.is_bounded():  # RLlib stretches [-1, 1] over it, as we do
        if not np.allclose(2 * reach, high - low):
            raise BadInput(
                f"RLlib would stretch actions over all of {box}. Make those bounds infinite."
            )
        return _columns(means), _columns(log_stds)
    reach = np.where(reach > 0, reach, 1)
    return (
        _columns(means, 1 / reach, -middle / reach, low, high),
        _columns(log_stds, shift=-np.log(reach)),
    )


def _columns(
    places: Array,
    scale: Array | float = 1,
    shift: Array | float = 0,
    low: Array | float = -np.inf,
    high: Array | float = np.inf,
) -> Array:
    return np.stack(np.broadcast_arrays(places, scale, shift, low, high), axis=1)
