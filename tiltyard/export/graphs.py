"""The inputs and outputs of an ONNX file: the environment's own, or those of Unity's ML-Agents."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from tiltyard.core.payloads import Array
from tiltyard.core.spaces.actions import MASK_KEY, centre_and_scale
from tiltyard.core.spaces.observations import Image
from tiltyard.core.spaces.trees import KeyPath, Leaf, categories, is_pixel_box, leaves
from tiltyard.export.acting import acting, constant
from tiltyard.policies.base import EvalMode

ML_AGENTS_VERSION = 3


class Graph(nn.Module):
    """Every input is float32, with a row for each agent. In a mask, 1 is allowed."""

    unbatched: tuple[str, ...] = ()

    def __init__(self, mode: EvalMode[Any, Any]) -> None:
        super().__init__()
        self.acting, self.spaces = acting(mode), mode.spaces
        self.seen = dict(leaves(self.spaces.observation.space))
        self.done = dict(leaves(self.spaces.action.space))
        self.is_mask_seen = self.spaces.masked and (MASK_KEY,) in self.seen

    def feed(self, seen: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
        """The inputs by name, from a batch of each of the observation's leaves."""
        named = {
            _name("observation", route): one for route, one in zip(self.seen, seen, strict=True)
        }
        named |= {MASK_KEY: masks} if self.spaces.masked and not self.is_mask_seen else {}
        return named | ({"memory": memory} if self.acting.memory_size else {})

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        seen = given[: len(self.seen)]
        rest = list(given[len(self.seen) :])
        memory = rest.pop() if self.acting.memory_size else None
        rest = [seen[list(self.seen).index((MASK_KEY,))].flatten(1)] if self.is_mask_seen else rest
        masks = rest[0] > 0.5 if rest else None
        return tuple(self.outputs(*self.acting(self.features(seen), masks, memory)).values())

    def features(self, seen: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.seen.values(), seen, strict=True)
        return torch.cat([_encoded(leaf, values) for leaf, values in pairs], 1)

    def outputs(self, rows: Tensor, memory: Tensor | None) -> dict[str, Tensor]:
        found, choice, other = {}, 0, len(self.spaces.action.choices)
        for route, leaf in self.done.items():
            size = int(np.prod(leaf.shape or ()))
            if isinstance(leaf, Box):
                values = _stretched(leaf, rows[:, other : other + size])
                other = other + size
            else:
                firsts = constant(categories(leaf)[1], rows)
                values = rows[:, choice : choice + size].long() + firsts
                choice += size
            found[_name("action", route)] = values.reshape(-1, *(leaf.shape or ()))
        return found | ({} if memory is None else {"next_memory": memory})


class MlAgentsGraph(Graph):
    """A vector sensor for each leaf, or a camera's channels first and from 0 to 1."""

    unbatched = (
        *("version_number", "memory_size"),
        *("continuous_action_output_shape", "discrete_action_output_shape"),
    )

    def feed(self, seen: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
        named: dict[str, Array] = {}
        for number, (leaf, values) in enumerate(zip(self.seen.values(), seen, strict=True)):
            named[f"obs_{number}"] = values.reshape(len(values), -1)
            if image := _image(leaf):
                frames = values.reshape(-1, image.frames, image.height, image.width, image.depth)
                planes = frames.transpose(0, 1, 4, 2, 3) / 255
                named[f"obs_{number}"] = planes.reshape(len(values), -1, image.height, image.width)
        named |= {"action_masks": masks} if self.spaces.action.choices else {}
        return named | ({"recurrent_in": memory[:, None]} if self.acting.memory_size else {})

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        seen, rest = list(given[: len(self.seen)]), list(given[len(self.seen) :])
        for place, image in enumerate(map(_image, self.seen.values())):
            if image:
                planes = seen[place].reshape(
                    -1, image.frames, image.depth, image.height, image.width
                )
                seen[place] = planes.permute(0, 1, 3, 4, 2) * 255
        memory = rest.pop()[:, 0] if self.acting.memory_size else None
        masks = rest[0] > 0.5 if rest else None
        return tuple(self.outputs(*self.acting(self.features(seen), masks, memory)).values())

    def outputs(self, rows: Tensor, memory: Tensor | None) -> dict[str, Tensor]:
        layout, found = self.spaces.action, {}
        own = zip(self.done.values(), super().outputs(rows, None).values(), strict=True)
        ranged = [
            one.reshape(-1, leaf.low.size).float() for leaf, one in own if isinstance(leaf, Box)
        ]
        for kind, parts, shape in (
            ("continuous", ranged, [layout.continuous]),
            ("discrete", [rows[:, : len(layout.choices)].long()], [layout.choices]),
        ):
            if shape[0]:
                found[f"{kind}_actions"] = torch.cat(parts, 1)
                found[f"deterministic_{kind}_actions"] = torch.cat(parts, 1)
                found[f"{kind}_action_output_shape"] = torch.tensor(shape, dtype=torch.float32)
        found["version_number"] = torch.tensor([float(ML_AGENTS_VERSION)])
        found["memory_size"] = torch.tensor([float(self.acting.memory_size)])
        return found | ({} if memory is None else {"recurrent_out": memory[:, None]})


def _name(stem: str, route: KeyPath) -> str:
    return ".".join(map(str, [stem, *route]))


def _image(leaf: Leaf) -> Image | None:
    return Image.of(slice(0), leaf.shape or ()) if is_pixel_box(leaf) else None


def _encoded(leaf: Leaf, values: Tensor) -> Tensor:
    flat = values.reshape(-1, int(np.prod(leaf.shape or ())))
    if not isinstance(leaf, Discrete | MultiDiscrete):
        return flat / 255 if is_pixel_box(leaf) else flat
    counts, firsts = categories(leaf)
    options = np.concatenate(list(map(np.arange, firsts, firsts + counts)))
    owners = np.repeat(np.arange(len(counts)), counts)
    return (flat.long()[:, constant(owners, flat)] == constant(options, flat)).float()


def _stretched(leaf: Box, actions: Tensor) -> Tensor:
    largest = np.finfo(np.float32).max
    middle, reach, low, high = (
        constant(one.ravel().astype(float).clip(-largest, largest).astype(np.float32), actions)
        for one in (*centre_and_scale(leaf), leaf.low, leaf.high)
    )
    values = torch.minimum(torch.maximum(actions * reach + middle, low), high)
    return values if np.dtype(leaf.dtype).kind == "f" else values.round().long()
